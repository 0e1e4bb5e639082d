#include "golden/report/progress_text.h"

#include "golden/report/wording.h"

namespace milrun::golden {

void ProgressText::tell_work(Work work) const {
  if (!show_) return;
  const bool is_glance = work == Work::kRunModel || work == Work::kRunSource || work == Work::kScreen;
  show_(samples_.empty() ? str(verdict_, describe(work)) : is_glance ? samples_ : str(samples_, "; ", describe(work)));
}

void ProgressText::count_samples(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 20;
  const auto now = std::chrono::steady_clock::now();
  if (done <= 1) second_sample_ = now;
  if (total < std::max<int64_t>(done, 1)) {
    samples_ = counted(done, "sample");
    return;
  }
  const int64_t filled = kWidth * done / total;
  samples_ = str("[", std::string(filled, '#'), std::string(kWidth - filled, '.'), "] ", done, " of ", total);
  if (done < 2 || done == total) return;
  const int64_t seconds = (now - second_sample_) * (total - done) / (done - 1) / std::chrono::seconds(1);
  samples_ += seconds < 120 ? str(", ", seconds + 1, " s left") : str(", ", seconds / 60, " min left");
}

void ProgressText::tell_verdict(const Report& report) { verdict_ = verdict_words(report) + "; "; }

}  // namespace milrun::golden
