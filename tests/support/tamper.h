#pragma once

#include <functional>
#include <utility>

#include "runtime/exec/observer.h"

namespace milrun::testing {

// Stands in for a faulty kernel: it changes the last element of each result of one op.
class Tamper : public Observer {
 public:
  Tamper(std::string_view op, std::function<double(double)> change) : op_(op), change_(std::move(change)) {}

  void after(Call& call) override {
    if (call.op().type != op_) return;
    for (Datum& result : call.results()) {
      if (auto* tensor = std::get_if<Tensor>(&result)) *tensor = changed(*tensor);
      if (auto* list = std::get_if<List>(&result)) list->elements.set(list->elements.size(), Tensor::scalar(kFp32, 0));
    }
    if (op_ == "write_state") {
      Tensor& state = call.context().state(call.op().arguments[call.op().find_argument("input")].value);
      state = changed(state);
    }
  }

 private:
  Tensor changed(const Tensor& tensor) const {
    if (tensor.count() == 0 || tensor.dtype() == kString) return tensor;
    Tensor copy = tensor.clone();
    copy.set(copy.count() - 1, change_(copy.at(copy.count() - 1)));
    return copy;
  }

  std::string_view op_;
  std::function<double(double)> change_;
};

}  // namespace milrun::testing
