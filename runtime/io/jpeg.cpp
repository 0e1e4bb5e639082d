#include "runtime/io/jpeg.h"

// libjpeg's headers need FILE, and must come in this order.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "base/error.h"

namespace milrun {
namespace {

// TurboJPEG tells only of the first warning, which may hide that the file is cut short, so this uses libjpeg itself.
class JpegReader {
 public:
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = fail;
    errors_.emit_message = on_message;
    jpeg_create_decompress(&jpeg_);
    jpeg_.progress = &progress_;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Tensor read(std::string_view contents, const SizeCheck& check_size) {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(contents.data()), contents.size());
    jpeg_read_header(&jpeg_, TRUE);
    require(jpeg_.jpeg_color_space != JCS_CMYK && jpeg_.jpeg_color_space != JCS_YCCK,
            "the JPEG image is CMYK; save it as RGB");
    const int64_t width = jpeg_.image_width;
    check_size(jpeg_.image_height, width);
    Tensor pixels(kUint8, {jpeg_.image_height, width, 3});
    jpeg_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    while (jpeg_.output_scanline < jpeg_.output_height) {
      JSAMPROW row = &pixels.mutable_values<uint8_t>()[3 * width * jpeg_.output_scanline];
      jpeg_read_scanlines(&jpeg_, &row, 1);
    }
    jpeg_finish_decompress(&jpeg_);
    return pixels;
  }

 private:
  [[noreturn]] static void fail(j_common_ptr jpeg) {
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    throw Error("the JPEG image cannot be read: ", std::string_view(cause));
  }

  static void on_message(j_common_ptr jpeg, int /*level*/) {
    require(jpeg->err->msg_code != JWRN_JPEG_EOF && jpeg->err->msg_code != JWRN_HIT_MARKER,
            "the JPEG image is truncated");
  }

  // A progressive file can otherwise take time without end.
  static void limit_scans(j_common_ptr jpeg) {
    constexpr int kMostScans = 500;
    require(reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number <= kMostScans, "the JPEG image has more than ",
            kMostScans, " scans");
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = limit_scans};
};

}  // namespace

Tensor decode_jpeg(std::string_view contents, const SizeCheck& check_size) {
  return JpegReader().read(contents, check_size);
}

}  // namespace milrun
