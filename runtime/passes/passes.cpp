#include "runtime/passes/passes.h"

namespace milrun {

std::shared_ptr<const Program> optimize(const Schedule& schedule) {
  Rewrite rewrite(schedule);
  fold_constants(rewrite);
  keep_channels_last(rewrite);
  fuse_elementwise_into_producer(rewrite);
  update_state_in_place(rewrite);
  return std::move(rewrite).finish();
}

}  // namespace milrun
