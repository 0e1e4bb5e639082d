// Once loaded, it makes `maximum` compute the minimum, so that a test can show that a wrong kernel gets noticed.
#include "runtime/ops/registry.h"

[[gnu::constructor]] static void break_maximum() {
  auto& maximum = const_cast<milrun::OpDef&>(*milrun::find_op("maximum"));
  maximum.reference = milrun::find_op("minimum")->reference;
  maximum.tuned = {};
}
