#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "base/caller.h"
#include "base/error.h"
#include "base/interrupt.h"
#include "golden/sources/source.h"

// Values as they cross into Python and back. All of this needs the GIL.
namespace milrun::python {

namespace nb = nanobind;

// Text from a model need not be valid UTF-8.
nb::str to_python(std::string_view text);
// A numpy array over the same memory, or a list of strings. It may be written to only if nothing else holds the tensor.
nb::object to_python(const Tensor& tensor);
// By name. A MIL list becomes a list of arrays, and a dictionary a dictionary.
nb::dict to_python(const Features& features);
nb::list to_python(const golden::Steps& steps);

// Shares the memory of an aligned C-contiguous array, and keeps it alive. The tensor may be dropped without the GIL.
Tensor tensor_from(nb::handle array);
// From pairs of name and array.
Features features_from(nb::handle pairs);
golden::Steps steps_from(nb::handle steps);

// A `milrun.Error` is the source's refusal, which the harness reports, unless it is a lack of memory. Any other
// exception cancels the work.
template <class Work>
auto in_python(const Work& work) {
  const nb::gil_scoped_acquire gil;
  try {
    return work();
  } catch (const nb::python_error& error) {
    const nb::module_ package = nb::module_::import_("milrun");
    if (error.matches(PyExc_MemoryError)) throw std::bad_alloc();
    if (error.matches(package.attr("LimitError"))) throw LimitReached(nb::str(error.value()).c_str());
    if (error.matches(package.attr("Error"))) throw Error(nb::str(error.value()).c_str());
    throw;
  }
}

// Releases the GIL for a scope, in which Ctrl-C ends the work and the caller's limits hold.
class WithoutGil {
 public:
  explicit WithoutGil(const Caller& caller);

 private:
  CallerScope caller_;
  InterruptCheck signals_;
  nb::gil_scoped_release released_;
};

}  // namespace milrun::python
