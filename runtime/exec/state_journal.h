#pragma once

#include <vector>

#include "runtime/ops/call.h"

namespace milrun {

// The deleter of memory that an executor made for a state. No other memory is ever written to twice, and this only if
// the run can account for every reference to it.
struct StateMemory {
  void operator()(const void* /*data*/) { memory.reset(); }

  static Tensor adopt(const Tensor& fresh);
  // Null for any other memory.
  static const StateMemory* of(const Datum& datum);
  static const StateMemory* of(const Tensor& tensor) { return std::get_deleter<StateMemory>(tensor.storage()); }

  std::shared_ptr<const void> memory;
};

// Lets a run write into states that its caller holds, and takes the writes back if the run fails.
class StateJournal {
 public:
  // The caller will replace this tensor if the run succeeds. It must stay where it is until then.
  void lend(Tensor& state) { loans_.push_back({&state, {}}); }

  // Whether these are the very elements of a lent tensor.
  bool is_lent(const Tensor& tensor) const;
  // Called before a kernel writes into `target`.
  void record(const Tensor& target, const Backup& backup, const Operands& operands);
  // Gives each lent tensor its former elements.
  void undo();

 private:
  struct Loan {
    Tensor* state;
    std::vector<Undo> writes;

    bool covers(const Tensor& tensor) const {
      return state->data() == tensor.data() && state->size_bytes() == tensor.size_bytes();
    }
  };
  std::vector<Loan> loans_;
};

}  // namespace milrun
