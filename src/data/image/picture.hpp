#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "data/image/image.hpp"

namespace learner::data {

// An image whose format is known, and whose pixels are decoded only as far as they are needed.
class Picture {
 public:
  virtual ~Picture() = default;

  const caffe::PixelFormat& format() const { return format_; }

  // An image in which at least the part `needed` is defined. It has the picture's size, or that
  // divided by `reduction` (1, 2, 4 or 8) and rounded up, where that is quicker.
  virtual Image decode(const Rect& needed, int reduction) const = 0;
  Image decode_all() const { return decode(Rect::whole(format_.size), 1); }

  // Throws if the picture is damaged. It is cheaper than a full decode.
  void check_whole() const;

  // Resizes the region `source` to `size`, and keeps the region `kept` of the result. A JPEG that
  // shrinks by two or more is first reduced while it is decoded.
  struct Resized {
    Image image;
    Pixels kept;
  };
  Resized resize(const Rect& source, caffe::Size size, caffe::Interpolation interpolation,
                 const Rect& kept) const;

 protected:
  explicit Picture(const caffe::PixelFormat& format) : format_(format) {}

 private:
  caffe::PixelFormat format_;
};

enum class Colours { as_stored, grey, bgr };  // Only as_stored can have alpha.
// A JPEG may have lost data in its middle, and decodes with a grey or shifted part. Caffe and
// PyTorch train on such files, so training tolerates them, but the data tools report them.
enum class Flaws { tolerated, refused };
enum class ExifRotation { applied, ignored };

// "JPEG", "PNG", "BMP", "TIFF", "WebP", "GIF" or "PNM", by the first bytes; or else empty.
std::string_view image_format(std::string_view file);
// The number of bytes that image_format needs.
constexpr std::size_t kImageSignatureBytes = 18;

// Reads the header. The picture has 8 bits per channel.
std::unique_ptr<Picture> open_picture(std::string file, Colours colours,
                                      Flaws flaws = Flaws::tolerated,
                                      ExifRotation rotation = ExifRotation::applied);

// Makes a picture from values in C x H x W order.
std::unique_ptr<Picture> planar_picture(const caffe::PixelFormat& format, std::string planes);

std::unique_ptr<Picture> decoded_picture(Image image);

// `format` is "JPEG" or "PNG".
std::string encode_image(const Pixels& pixels, std::string_view format);

}  // namespace learner::data
