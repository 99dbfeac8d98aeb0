#include "data/codecs.hpp"

#include <png.h>
#include <turbojpeg.h>

#include "base/error.hpp"
#include "base/owned.hpp"

namespace learner {
namespace {

using JpegHandle = Owned<tjhandle, tjDestroy>;

constexpr int kJpegQuality = 95;

Image decode_jpeg(std::string_view file, Colours colours) {
  const JpegHandle decoder(tjInitDecompress());
  const auto check = [&](int status) {
    if (status == 0) return;
    // Many photographs have a harmless flaw that earns a warning; missing pixels are not harmless.
    const std::string_view text = tjGetErrorStr2(decoder.get());
    if (tjGetErrorCode(decoder.get()) == TJERR_FATAL || text.starts_with("Premature end")) {
      fail("its JPEG data cannot be decoded: {}", text);
    }
  };
  const auto* bytes = reinterpret_cast<const unsigned char*>(file.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colour_space = 0;
  check(tjDecompressHeader3(decoder.get(), bytes, file.size(), &width, &height, &subsampling,
                            &colour_space));
  const bool is_grey =
      colours == Colours::grey || (colours == Colours::as_stored && colour_space == TJCS_GRAY);
  Image image(is_grey ? 1 : 3, height, width);
  check(tjDecompress2(decoder.get(), bytes, file.size(), image.data(), width, 0, height,
                      is_grey ? TJPF_GRAY : TJPF_BGR, TJFLAG_LIMITSCANS));
  return image;
}

std::string encode_jpeg(const Image& image) {
  const JpegHandle encoder(tjInitCompress());
  const bool is_grey = image.channels == 1;
  unsigned char* bytes = nullptr;
  unsigned long size = 0;  // NOLINT(google-runtime-int): the library's type
  const int status =
      tjCompress2(encoder.get(), image.data(), static_cast<int>(image.width), 0,
                  static_cast<int>(image.height), is_grey ? TJPF_GRAY : TJPF_BGR, &bytes, &size,
                  is_grey ? TJSAMP_GRAY : TJSAMP_420, kJpegQuality, 0);
  const Owned<unsigned char*, tjFree> owner(bytes);
  if (status != 0) fail("it cannot be encoded as JPEG: {}", tjGetErrorStr2(encoder.get()));
  return {reinterpret_cast<const char*>(bytes), size};
}

// libpng's simplified reader would convert gamma; Caffe keeps the stored values, and masks need
// them.
class PngReader : Immovable {
 public:
  explicit PngReader(std::string_view file)
      : unread_(file),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {
    png_set_read_fn(png_, &unread_, supply);
  }
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Image read() {
    png_read_info(png_, info_);
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_bgr(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    Image image(png_get_channels(png_, info_), png_get_image_height(png_, info_),
                png_get_image_width(png_, info_));
    for (Index row = 0; row < passes * image.height; ++row) {
      png_read_row(png_, image.data() + row % image.height * image.width * image.channels, nullptr);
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

Image decode_png(std::string_view file, Colours colours) {
  Image image = PngReader(file).read();
  if (colours == Colours::as_stored) return image;
  return with_channels(std::move(image), colours == Colours::grey ? 1 : 3);
}

std::string encode_png(const Image& image) {
  png_image png{};
  png.version = PNG_IMAGE_VERSION;
  png.width = image.width;
  png.height = image.height;
  png.format = image.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_BGR;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  if (png_image_write_to_memory(&png, file.data(), &size, 0, image.data(), 0, nullptr) == 0) {
    fail("it cannot be encoded as PNG: {}", png.message);
  }
  file.resize(size);
  return file;
}

}  // namespace

std::optional<ImageFormat> image_format(std::string_view file) {
  if (file.starts_with("\xff\xd8")) return ImageFormat::jpeg;
  if (file.starts_with("\x89PNG")) return ImageFormat::png;
  return std::nullopt;
}

Image decode_image(std::string_view file, Colours colours) {
  const std::optional<ImageFormat> format = image_format(file);
  if (!format) fail("it is neither a JPEG nor a PNG image");
  return *format == ImageFormat::jpeg ? decode_jpeg(file, colours) : decode_png(file, colours);
}

std::string encode_image(const Image& image, ImageFormat format) {
  return format == ImageFormat::jpeg ? encode_jpeg(image) : encode_png(image);
}

}  // namespace learner
