#include "data/image/picture.hpp"

#include <libexif/exif-data.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "data/image/codec.hpp"
#include "data/image/processing.hpp"

namespace learner::data::codec {

int exif_orientation(std::string_view exif) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  const std::string block = std::string(exif.starts_with(kPrefix) ? "" : kPrefix).append(exif);
  const Owned<ExifData*, exif_data_unref> data(exif_data_new());
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const unsigned char*>(block.data()),
                      block.size());
  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < sizeof(ExifShort)) {
    return 1;
  }
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

}  // namespace learner::data::codec

namespace learner::data {
namespace {

constexpr int kMostReduction = 8;
// How far the widest interpolation reaches, and one more for rounding.
constexpr Index kKernelRadius = 5;

class EncodedPicture : public Picture {
 public:
  EncodedPicture(std::string file, const codec::Codec& codec, Index channels, caffe::Size stored,
                 Orientation orientation, Flaws flaws)
      : Picture({channels, orientation.upright(stored)}),
        file_(std::move(file)),
        codec_(codec),
        stored_(stored),
        orientation_(orientation),
        flaws_(flaws) {}

  Image decode(const Rect& needed, int reduction) const override {
    Image image = codec_.decode(
        file_, {orientation_.stored(needed, format().size), reduction, format().channels == 1,
                flaws_ == Flaws::refused, format().channels == 4});
    const caffe::Size reduced{divide_up<Index>(stored_.height, reduction),
                              divide_up<Index>(stored_.width, reduction)};
    if (image.size != stored_ && image.size != reduced) fail("its header has the wrong size");
    return orientation_.turn(with_channels(std::move(image), format().channels));
  }

 private:
  std::string file_;
  const codec::Codec& codec_;
  caffe::Size stored_;
  Orientation orientation_;
  Flaws flaws_;
};

class PlanarPicture : public Picture {
 public:
  PlanarPicture(const caffe::PixelFormat& format, std::string planes)
      : Picture(format), planes_(std::move(planes)) {}

  Image decode(const Rect& needed, int /*reduction*/) const override {
    Image image(format());
    interleave(planes_.data(), needed, image);
    return image;
  }

 private:
  std::string planes_;
};

class DecodedPicture : public Picture {
 public:
  explicit DecodedPicture(Image image) : Picture(image), image_(std::move(image)) {}

  Image decode(const Rect& needed, int /*reduction*/) const override {
    Image image(format());
    copy_pixels(image_.part(needed), image.part(needed));
    return image;
  }

 private:
  Image image_;
};

const codec::Codec& codec_of(std::string_view format) {
  if (format == "JPEG") return codec::kJpeg;
  if (format == "PNG") return codec::kPng;
  return format == "WebP" ? codec::kWebp : codec::kMagick;
}

// The smallest part of an image of size `to` that covers `rect` of one of size `from`.
Rect rescaled(const Rect& rect, caffe::Size from, caffe::Size to) {
  const Index y = rect.y * to.height / from.height;
  const Index x = rect.x * to.width / from.width;
  return {y,
          x,
          {divide_up(rect.bottom() * to.height, from.height) - y,
           divide_up(rect.right() * to.width, from.width) - x}};
}

}  // namespace

void codec::DeepValues::check() const {
  constexpr std::uint16_t kLeastTelling = 1 << 12;
  if (most_ == 0 || (most_ >= kLeastTelling && balance_ <= 0)) return;
  fail<DataError>(
      "it has 16 bits per value, but its largest value is only {}, which would be lost when the "
      "upper 8 bits are kept; save a mask with 8 bits, and scale any other image to use all 16",
      most_);
}

void Picture::check_whole() const { decode(Rect::whole(format_.size), kMostReduction); }

Picture::Resized Picture::resize(const Rect& source, caffe::Size size,
                                 caffe::Interpolation interpolation, const Rect& kept) const {
  if (size == source.size) {
    const Rect needed = kept.moved(source.y, source.x);
    Image image = decode(needed, 1);
    const Pixels part = image.part(needed);
    return {std::move(image), part};
  }
  check_image_size(size);
  const Index shrinks_by =
      std::min(source.size.height / size.height, source.size.width / size.width);
  // Pillow's filters reach further, and need some detail left to give nearly the same pixels.
  const bool smooths = caffe::is_pillows(interpolation);
  const auto reduction = static_cast<int>(std::bit_floor<std::uint64_t>(
      std::clamp<Index>(smooths ? shrinks_by / 2 : shrinks_by, 1, kMostReduction)));
  const Index widest_step = std::max(divide_up(source.size.height, size.height),
                                     divide_up(source.size.width, size.width));
  const Image decoded =
      decode(rescaled(kept, size, source.size)
                 .moved(source.y, source.x)
                 .grown(kKernelRadius * reduction + (smooths ? 2 * widest_step : 0))
                 .within(Rect::whole(format_.size)),
             reduction);
  Image image =
      resized(decoded.part(rescaled(source, format_.size, decoded.size)), size, interpolation);
  const Pixels part = image.part(kept);
  return {std::move(image), part};
}

std::string_view image_format(std::string_view file) {
  if (file.starts_with("\xff\xd8\xff")) return "JPEG";
  if (file.starts_with("\x89PNG")) return "PNG";
  if (file.starts_with("RIFF") && file.size() > 8 && file.substr(8).starts_with("WEBP"))
    return "WebP";
  return codec::magick_format(file);
}

std::unique_ptr<Picture> open_picture(std::string file, Colours colours, Flaws flaws,
                                      ExifRotation rotation) {
  const std::string_view format = image_format(file);
  if (file.empty()) fail("it is empty");
  if (format.empty()) fail("it is not a JPEG, PNG, BMP, TIFF, WebP, GIF or PPM image");
  const codec::Codec& codec = codec_of(format);
  const codec::Header header = codec.read_header(file);
  check_image_size(header.size);
  const bool is_grey =
      colours == Colours::grey || (colours == Colours::as_stored && header.is_grey);
  const Orientation orientation = rotation == ExifRotation::applied
                                      ? Orientation::from_exif(header.orientation)
                                      : Orientation();
  const bool has_alpha = colours == Colours::as_stored && header.has_alpha;
  return std::make_unique<EncodedPicture>(std::move(file), codec,
                                          has_alpha ? 4
                                          : is_grey ? 1
                                                    : 3,
                                          header.size, orientation, flaws);
}

std::unique_ptr<Picture> planar_picture(const caffe::PixelFormat& format, std::string planes) {
  return std::make_unique<PlanarPicture>(format, std::move(planes));
}

std::unique_ptr<Picture> decoded_picture(Image image) {
  return std::make_unique<DecodedPicture>(std::move(image));
}

std::string encode_image(const Pixels& pixels, std::string_view format) {
  return format == "JPEG" ? codec::encode_jpeg(pixels) : codec::encode_png(pixels);
}

}  // namespace learner::data
