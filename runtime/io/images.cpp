#include "runtime/io/images.h"

#include <libexif/exif-data.h>
#include <png.h>

#include <cstring>

#include "base/error.h"
#include "runtime/io/file_kinds.h"
#include "runtime/io/jpeg.h"

namespace milrun {
namespace {

// libpng's simplified reader would convert 16-bit samples from linear light, so this uses the full one.
class PngReader {
 public:
  explicit PngReader(std::string_view contents)
      : unread_(contents),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Tensor read(const SizeCheck& check_size) {
    require(info_ != nullptr, "out of memory for a PNG image");
    png_set_read_fn(png_, &unread_, take_bytes);
    png_read_info(png_, info_);
    const int64_t height = png_get_image_height(png_, info_);
    const int64_t width = png_get_image_width(png_, info_);
    check_size(height, width);
    png_set_expand(png_);
    png_set_swap(png_);
    png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Tensor pixels(png_get_bit_depth(png_, info_) == 16 ? kUint16 : kUint8,
                  {height, width, png_get_channels(png_, info_)});
    std::vector<png_bytep> rows;
    for (int64_t y = 0; y < height; ++y)
      rows.push_back(static_cast<png_bytep>(pixels.mutable_data()) + y * png_get_rowbytes(png_, info_));
    png_read_image(png_, rows.data());
    return pixels;
  }

  // After `read`. With the header that it has in a JPEG file; empty if there is none.
  std::string exif() const {
    png_uint_32 size_bytes = 0;
    png_bytep block = nullptr;
    if (png_get_eXIf_1(png_, info_, &size_bytes, &block) == 0) return {};
    return std::string("Exif\0\0", 6) + std::string(reinterpret_cast<const char*>(block), size_bytes);
  }

 private:
  [[noreturn]] static void fail(png_structp /*png*/, png_const_charp cause) {
    throw Error("the PNG image is damaged: ", cause);
  }

  static void take_bytes(png_structp png, png_bytep target, size_t size_bytes) {
    auto& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
    require(size_bytes <= unread.size(), "the PNG image is truncated");
    std::memcpy(target, unread.data(), size_bytes);
    unread.remove_prefix(size_bytes);
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
};

// From 1, which is upright, to 8.
int orientation_in(std::string_view jpeg_or_block) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(jpeg_or_block.data()),
                              static_cast<unsigned>(jpeg_or_block.size())),
      exif_data_unref);
  const ExifEntry* entry = exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Tensor upright(const Tensor& pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  const bool swaps_axes = orientation >= 5;
  const bool mirrors_columns = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  const bool mirrors_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const int64_t height = pixels.shape()[0];
  const int64_t width = pixels.shape()[1];
  const size_t pixel_bytes = byte_size(pixels.dtype(), pixels.shape()[2]);
  Tensor turned(pixels.dtype(), swaps_axes ? Shape{width, height, pixels.shape()[2]} : pixels.shape());
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const int64_t row = mirrors_rows ? height - 1 - y : y;
      const int64_t column = mirrors_columns ? width - 1 - x : x;
      std::memcpy(static_cast<std::byte*>(turned.mutable_data()) +
                      (swaps_axes ? column * height + row : row * width + column) * pixel_bytes,
                  static_cast<const std::byte*>(pixels.data()) + (y * width + x) * pixel_bytes, pixel_bytes);
    }
  }
  return turned;
}

}  // namespace

Tensor decode_photo(std::string_view contents) {
  const SizeCheck any_size = [](int64_t, int64_t) {};
  if (kind_of(contents) != FileKind::kPng) {
    const Tensor pixels = decode_image(contents, any_size);
    return upright(pixels, orientation_in(contents));
  }
  PngReader reader(contents);
  const Tensor pixels = reader.read(any_size);
  return upright(pixels, orientation_in(reader.exif()));
}

Tensor decode_image(std::string_view contents, const SizeCheck& check_size) {
  if (kind_of(contents) == FileKind::kPng) return PngReader(contents).read(check_size);
  if (kind_of(contents) == FileKind::kJpeg) return decode_jpeg(contents, check_size);
  throw Error(wrong_kind(contents, "a PNG or JPEG image"));
}

std::string encode_png(const Tensor& pixels) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(pixels.shape()[1]),
                  .height = static_cast<png_uint_32>(pixels.shape()[0]),
                  .format = pixels.rank() == 3 ? PNG_FORMAT_RGB : PNG_FORMAT_GRAY};
  png_alloc_size_t size_bytes = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string contents(size_bytes, '\0');
  if (png_image_write_to_memory(&image, contents.data(), &size_bytes, 0, pixels.data(), 0, nullptr) == 0) {
    throw Error("cannot make a PNG image of shape ", pixels.shape(), ": ", std::string_view(image.message));
  }
  contents.resize(size_bytes);
  return contents;
}

}  // namespace milrun
