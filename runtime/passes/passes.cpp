#include "runtime/passes/passes.h"

namespace milrun {

std::shared_ptr<const Program> optimize(const Schedule& schedule, const std::vector<bool>& watched) {
  Rewrite rewrite(schedule, watched);
  fold_constants(rewrite);
  share_size_arithmetic(rewrite);
  round_updates_alone(rewrite);
  keep_channels_last(rewrite);
  fuse_elementwise_into_producer(rewrite);
  attend_in_place(rewrite);
  return std::move(rewrite).finish();
}

}  // namespace milrun
