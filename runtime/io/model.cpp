#include "runtime/io/model.h"

#include "runtime/io/json_text.h"
#include "runtime/io/wire/reader.h"

namespace milrun {

std::shared_ptr<const Program> load_model(const std::filesystem::path& path) {
  return within(path.native(), [&] {
    const Container container(path);
    const std::filesystem::path file = "Data/" + root_model_path(container.open("Manifest.json").view);
    WeightFiles weights(container, file.parent_path());
    return std::make_shared<const Program>(read_model_file(container.open(file).view, weights));
  });
}

}  // namespace milrun
