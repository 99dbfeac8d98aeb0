#include <png.h>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "image/codec.hpp"

namespace learner::codec {
namespace {

// libpng's simplified reader would convert gamma; Caffe keeps the stored values, and masks need
// them.
class Decoder : Immovable {
 public:
  explicit Decoder(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {
    png_set_read_fn(png_, &unread_, supply);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);  // Ours is on their product.
  }
  ~Decoder() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Header header() {
    png_read_info(png_, info_);
    Header header{{png_get_image_height(png_, info_), png_get_image_width(png_, info_)},
                  (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0};
    png_uint_32 size = 0;
    if (png_bytep exif = nullptr; png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      header.orientation = exif_orientation({reinterpret_cast<const char*>(exif), size});
    }
    return header;
  }

  Image decode(Index needed_rows) {
    const Size size = header().size;
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_bgr(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Image image({png_get_channels(png_, info_), size});
    for (Index row = 0; row < (passes - 1) * size.height + needed_rows; ++row) {
      png_read_row(png_, image.row(row % size.height), nullptr);
    }
    return image;
  }

 private:
  static void on_error(png_structp /*png*/, const char* text) {
    fail("its PNG data cannot be decoded: {}", text);
  }
  static void on_warning(png_structp /*png*/, const char* /*text*/) {}
  static void supply(png_structp png, png_bytep to, std::size_t count) {
    std::string_view& unread = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (count > unread.size()) png_error(png, "it is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(to), count));
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
};

}  // namespace

const Codec kPng{[](std::string_view file) { return Decoder(file).header(); },
                 [](std::string_view file, const Wishes& wishes) {
                   return Decoder(file).decode(wishes.needed.bottom());
                 }};

std::string encode_png(const Pixels& pixels) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = pixels.size.width;
  png.height = pixels.size.height;
  png.format = pixels.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_BGR;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, pixels.data,
                                static_cast<png_int_32>(pixels.row_bytes), nullptr) == 0) {
    fail("it cannot be encoded as PNG: {}", png.message);
  }
  file.resize(size);
  return file;
}

}  // namespace learner::codec
