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

struct Png : png_image, Immovable {
  Png() : png_image{} { version = PNG_IMAGE_VERSION; }
  ~Png() { png_image_free(this); }

  void check(int succeeded) const {
    if (succeeded == 0) fail("libpng failed on it: {}", message);
  }
};

Image decode_png(std::string_view file, Colours colours) {
  Png png;
  png.check(png_image_begin_read_from_memory(&png, file.data(), file.size()));
  const bool has_colour = (png.format & PNG_FORMAT_FLAG_COLOR) != 0;
  // Alpha is read and then dropped, as Caffe does; without it, libpng would blend.
  png.format =
      (has_colour ? PNG_FORMAT_BGR : PNG_FORMAT_GRAY) | (png.format & PNG_FORMAT_FLAG_ALPHA);
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Image image(PNG_IMAGE_PIXEL_CHANNELS(png.format), png.height, png.width);
  png.check(png_image_finish_read(&png, nullptr, image.data(), 0, nullptr));
  const bool is_grey = colours == Colours::grey || (colours == Colours::as_stored && !has_colour);
  return with_channels(std::move(image), is_grey ? 1 : 3);
}

std::string encode_png(const Image& image) {
  Png png;
  png.width = image.width;
  png.height = image.height;
  png.format = image.channels == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_BGR;
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
  std::string file(size, '\0');
  png.check(png_image_write_to_memory(&png, file.data(), &size, 0, image.data(), 0, nullptr));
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
