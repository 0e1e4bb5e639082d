#pragma once

#include <sys/stat.h>

#include <memory>
#include <string>
#include <vector>

#include "runtime/ir/program.h"

namespace milrun {

// Maps an open file read-only, for as long as the result has owners. Null, with `errno` set, if that fails.
//
// Anyone may overwrite the file meanwhile. The memory then changes too, and becomes zeros if the file gets shorter, so
// what was made of it counts only after `require_unchanged`. Removing or replacing the file does no harm.
std::shared_ptr<const void> map_memory(int descriptor, const struct stat& status, std::string name);

// Throws `LimitReached` if `memory` shares the ownership of a mapped file that has been written to since.
void require_unchanged(const std::shared_ptr<const void>& memory);

// The mapped files in which a function's constants lie.
class MappedWeights {
 public:
  explicit MappedWeights(const Function& function);

  void require_unchanged() const;

  // Runs `work`, unless a file has changed. If one changes meanwhile, that is the failure, whatever `work` made of it.
  template <class Work>
  void while_unchanged(const Work& work) const {
    require_unchanged();
    try {
      work();
    } catch (const std::exception&) {
      require_unchanged();
      throw;
    }
    require_unchanged();
  }

 private:
  std::vector<std::shared_ptr<const void>> files_;
};

// Lets the pages of a weight that has been packed leave this process's memory. They come back if it is read again. Does
// nothing unless the tensor lies in a mapped file.
void release_mapped_pages(const Tensor& tensor);

}  // namespace milrun
