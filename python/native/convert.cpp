#include "python/native/convert.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include "base/error.h"

namespace milrun::python {
namespace {

using Code = nb::dlpack::dtype_code;

nb::dlpack::dtype array_dtype(DType dtype) {
  const Code integer = is_signed_integer(dtype) ? Code::Int : Code::UInt;
  const Code code = dtype == kBool ? Code::Bool : is_float(dtype) ? Code::Float : integer;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(bit_width(dtype)), 1};
}

nb::object strings_to_python(const Tensor& tensor) {
  nb::list strings;
  for (const std::string& text : tensor.strings()) strings.append(to_python(text));
  return strings;
}

nb::object datum_to_python(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return to_python(*tensor);
  if (const auto* list = std::get_if<List>(&datum)) {
    nb::list elements;
    for (size_t i = 0; i < list->elements.size(); ++i) {
      elements.append(list->elements[i].defined() ? to_python(list->elements[i]) : nb::none());
    }
    return elements;
  }
  const auto& [keys, values] = std::get<Dictionary>(datum);
  nb::dict scores;
  for (int64_t i = 0; i < keys.count(); ++i) {
    const nb::object key = keys.dtype() == kString ? nb::object(to_python(keys.strings()[i]))
                                                   : nb::int_(keys.as(kInt64).values<int64_t>()[i]);
    scores[key] = values.at(i);
  }
  return scores;
}

}  // namespace

nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

nb::object to_python(const Tensor& tensor) {
  if (tensor.dtype() == kString) return strings_to_python(tensor);
  if (bit_width(tensor.dtype()) < 8) return to_python(tensor.as(is_signed_integer(tensor.dtype()) ? kInt8 : kUint8));
  const nb::capsule owner(new Tensor(tensor), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  const std::vector<size_t> sizes(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(const_cast<void*>(tensor.data()), sizes.size(), sizes.data(), owner, nullptr,
                                array_dtype(tensor.dtype()))
      .cast();
}

nb::dict to_python(const Features& features) {
  nb::dict named;
  for (const NamedDatum& feature : features) named[to_python(feature.name)] = datum_to_python(feature.datum);
  return named;
}

nb::list to_python(const golden::Steps& steps) {
  nb::list converted;
  for (const Features& step : steps) converted.append(to_python(step));
  return converted;
}

Tensor tensor_from(nb::handle array) {
  using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
  const auto kept = std::make_shared<const Array>(nb::cast<Array>(array));
  const Shape shape(std::span(kept->shape_ptr(), kept->ndim()));
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype == kString || array_dtype(dtype) != kept->dtype()) continue;
    return kept->size() == 0 ? Tensor(dtype, shape) : Tensor(dtype, shape, {kept, kept->data()});
  }
  throw Error("Core ML has no dtype for this array");
}

Features features_from(nb::handle pairs) {
  Features features;
  for (const nb::handle pair : pairs) features.push_back({nb::cast<std::string>(pair[0]), tensor_from(pair[1])});
  return features;
}

golden::Steps steps_from(nb::handle steps) {
  golden::Steps converted;
  for (const nb::handle step : steps) converted.push_back(features_from(step));
  return converted;
}

WithoutGil::WithoutGil(const Caller& caller)
    : caller_(caller), signals_([] {
        const nb::gil_scoped_acquire gil;
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
      }) {}

}  // namespace milrun::python
