#include "runtime/ir/type.h"

#include <ostream>

#include "base/error.h"

namespace milrun {

std::ostream& operator<<(std::ostream& out, Opset opset) { return out << "iOS" << static_cast<int>(opset); }

std::string_view package_name(Opset opset) {
  constexpr std::string_view kNames[] = {"CoreML5", "CoreML6", "CoreML7", "CoreML8", "CoreML9"};
  return kNames[std::ranges::find(kOpsets, opset) - std::begin(kOpsets)];
}

int specification_version(Opset opset) {
  constexpr int kFirstWithPrograms = 6;
  return kFirstWithPrograms + static_cast<int>(std::ranges::find(kOpsets, opset) - std::begin(kOpsets));
}

Opset opset_from_package_name(std::string_view name) {
  for (const Opset opset : kOpsets) {
    if (package_name(opset) == name) return opset;
  }
  throw Error("opset '", name, "' is not one that this milrun knows (CoreML5 to CoreML9); ",
              "update milrun, or convert with a minimum_deployment_target of iOS26 or earlier");
}

bool Type::admits(const Shape& actual) const {
  return !shape || std::ranges::equal(*shape, actual, [](int64_t declared, int64_t size) {
    return declared == kUnknownSize || declared == size;
  });
}

std::ostream& operator<<(std::ostream& out, const Type& type) {
  const std::string element = type.shape ? str(type.dtype, *type.shape) : str(type.dtype, "[...]");
  switch (type.kind) {
    case Type::Kind::kList:
      return out << "list<" << element << '>';
    case Type::Kind::kState:
      return out << "state<" << element << '>';
    case Type::Kind::kDictionary:
      return out << "dict<" << type.dtype << ", fp64>";
    default:
      return out << element;
  }
}

}  // namespace milrun
