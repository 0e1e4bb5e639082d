#include "tests/kernels/tuned/guarded_run.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <list>

namespace milrun::testing {
namespace {

class GuardedBuffer {
 public:
  GuardedBuffer(size_t size_bytes, char rubbish)
      : size_bytes_(size_bytes),
        page_(getpagesize()),
        usable_((size_bytes + kGuardBytes) / page_ * page_ + page_),
        rubbish_(rubbish) {
    mapping_ =
        static_cast<char*>(mmap(nullptr, usable_ + page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    require(mapping_ != MAP_FAILED && mprotect(mapping_ + usable_, page_, PROT_NONE) == 0,
            "cannot map a guarded buffer");
    std::memset(mapping_, rubbish, usable_);
  }
  ~GuardedBuffer() { munmap(mapping_, usable_ + page_); }
  GuardedBuffer(const GuardedBuffer&) = delete;
  GuardedBuffer& operator=(const GuardedBuffer&) = delete;

  char* data() const { return mapping_ + usable_ - size_bytes_; }
  bool is_intact() const {
    return std::string(data() - kGuardBytes, kGuardBytes) == std::string(kGuardBytes, rubbish_);
  }

 private:
  static constexpr size_t kGuardBytes = 256;
  size_t size_bytes_;
  size_t page_;
  size_t usable_;
  char rubbish_;
  char* mapping_;
};

// Returns the bytes of the results.
std::string run_guarded(const Call& call, const Kernel& kernel, const Call::Request& request, char rubbish) {
  std::list<GuardedBuffer> buffers;
  std::vector<Tensor> arguments;
  std::vector<const void*> inputs;
  for (const Call::Binding& binding : request.bindings) {
    const Tensor& given =
        binding.argument < 0 ? *binding.default_value : std::get<Tensor>(*call.operands()[binding.argument].datum);
    const Tensor& argument = arguments.emplace_back(given.as(binding.dtype));
    char* copy = buffers.emplace_back(argument.size_bytes(), rubbish).data();
    inputs.push_back(std::memcpy(copy, argument.data(), argument.size_bytes()));
  }
  std::vector<void*> outputs;
  const auto result_bytes = [&](int i) {
    return byte_size(request.written_dtype.value_or(call.result_working_dtype(i)), call.result_shape(i).count());
  };
  for (int i = 0; i < std::ssize(call.op().results); ++i)
    outputs.push_back(buffers.emplace_back(result_bytes(i), rubbish).data());
  kernel(Operands(inputs.data(), outputs.data(), buffers.emplace_back(request.scratch_bytes, rubbish).data()));

  EXPECT_TRUE(std::ranges::all_of(buffers, &GuardedBuffer::is_intact))
      << call.op().type << " wrote in front of a buffer";
  for (size_t i = 0; i < inputs.size(); ++i) {
    EXPECT_EQ(std::memcmp(inputs[i], arguments[i].data(), arguments[i].size_bytes()), 0)
        << call.op().type << " changed an input";
  }
  std::string results;
  for (int i = 0; i < std::ssize(outputs); ++i) results.append(static_cast<char*>(outputs[i]), result_bytes(i));
  return results;
}

}  // namespace

void GuardedRun::after(Call& call) {
  const OpDef& def = *call.op().def;
  if (!def.tuned) return;
  Call again(call.function(), call.op(), call.operands(), &call.context());
  const std::vector<Shape> shapes = def.shapes(again);
  again.set_results(shapes, std::nullopt);
  const Kernel kernel = def.tuned(again);
  if (!kernel) return;
  const Call::Request request = again.take_request();
  EXPECT_TRUE(run_guarded(again, kernel, request, 0x3C) == run_guarded(again, kernel, request, -1))
      << def.name << " left part of a result unwritten, or read memory that it had not written";
  ++kernels_run_;
}

}  // namespace milrun::testing
