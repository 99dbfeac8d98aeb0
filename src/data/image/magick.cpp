// The rarer formats, through GraphicsMagick.

#include <fmt/format.h>
#include <magick/api.h>
#include <omp.h>

#include <mutex>
#include <regex>

#include "base/error.hpp"
#include "base/owned.hpp"
#include "data/image/codec.hpp"

namespace learner::data::codec {
namespace {

using namespace std::string_view_literals;

using MagickImage = Owned<::Image*, DestroyImageList>;

// GraphicsMagick would start a team of threads under each of ours, and change the team that the
// CPU device has asked for.
class OneThread : Immovable {
 public:
  OneThread() {
    static std::once_flag once;
    std::call_once(once, [] { InitializeMagickEx(nullptr, MAGICK_OPT_NO_SIGNAL_HANDER, nullptr); });
    omp_set_num_threads(1);
  }
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  const int before_ = omp_get_max_threads();
};

// A binary PGM or PPM states its largest value, to which GraphicsMagick would scale it. Caffe keeps
// the values, which in a mask are classes. Returns a copy that states 255, or else nothing.
std::string with_full_range(std::string_view file) {
  static const std::regex header(R"(P[56](?:(?:\s|#.*[\r\n])+\d+){2}(?:\s|#.*[\r\n])+(\d{1,3})\s)");
  const std::string_view head = file.substr(0, 512);
  std::cmatch found;
  if (!file.starts_with('P') ||
      !std::regex_search(head.begin(), head.end(), found, header,
                         std::regex_constants::match_continuous) ||
      std::stoi(found[1]) >= 255)
    return "";
  return std::string(file).replace(found.position(1), found.length(1), "255");
}

class MagickDecoder : Immovable {
 public:
  explicit MagickDecoder(std::string_view file)
      : copy_(with_full_range(file)),
        file_(copy_.empty() ? file : copy_),
        format_(magick_format(file)) {
    GetExceptionInfo(&complaint_);
    // With the format named, it guesses none, and so starts no other program.
    fmt::format_to(settings_->filename, "{}:{}", format_, '\0');
    fmt::format_to(settings_->magick, "{}{}", format_, '\0');
    settings_->subrange = 1;  // The first frame or page.
  }
  ~MagickDecoder() { DestroyExceptionInfo(&complaint_); }

  Header header() {
    const MagickImage image =
        checked(PingBlob(settings_.get(), file_.data(), file_.size(), &complaint_));
    if (image->depth > 16)
      fail<DataError>("it has {} bits per value, with no fixed range; save it with 8 or 16 bits",
                      image->depth);
    return {size_of(*image), image->is_grayscale != 0 || IsGrayColorspace(image->colorspace),
            image->orientation, format_ == "TIFF" && image->matte != 0};
  }

  Image decode(bool has_alpha) {
    const MagickImage image =
        checked(BlobToImage(settings_.get(), file_.data(), file_.size(), &complaint_));
    if (!IsRGBCompatibleColorspace(image->colorspace)) {
      TransformColorspace(image.get(), RGBColorspace);
    }
    Image result({has_alpha ? 4 : 3, size_of(*image)});
    DeepValues values;
    for (Index y = 0; y < result.size.height; ++y) {
      const PixelPacket* in = AcquireImagePixels(image.get(), 0, y, image->columns, 1, &complaint_);
      if (in == nullptr) complain();
      std::uint8_t* out = result.row(y);
      for (Index x = 0; x < result.size.width; ++x) {
        for (const Quantum value : {in[x].blue, in[x].green, in[x].red}) {
          *out++ = value >> (QuantumDepth - 8);
          values.add(ScaleQuantumToShort(value));
        }
        if (has_alpha) *out++ = (MaxRGB - in[x].opacity) >> (QuantumDepth - 8);
      }
    }
    if (image->depth > 8) values.check();
    return result;
  }

 private:
  static caffe::Size size_of(const ::Image& image) {
    return {static_cast<Index>(image.rows), static_cast<Index>(image.columns)};
  }

  [[noreturn]] void complain() const {
    fail("its {} data cannot be decoded: {}", format_,
         complaint_.reason != nullptr ? complaint_.reason : "it is damaged");
  }

  MagickImage checked(::Image* read) const {
    MagickImage image(read);
    if (!image || complaint_.severity >= ErrorException) complain();
    return image;
  }

  const OneThread one_thread_;
  const std::string copy_;
  const std::string_view file_, format_;
  const Owned<ImageInfo*, DestroyImageInfo> settings_{CloneImageInfo(nullptr)};
  ExceptionInfo complaint_{};
};

}  // namespace

const Codec kMagick{[](std::string_view file) { return MagickDecoder(file).header(); },
                    [](std::string_view file, const DecodeOptions& options) {
                      return MagickDecoder(file).decode(options.alpha);
                    }};

std::string_view magick_format(std::string_view file) {
  if (file.size() < 10) return {};
  // A text may start with the same two letters, but has no zero bytes.
  if (file.starts_with("BM") && file.substr(2, 16).find('\0') != std::string_view::npos)
    return "BMP";
  for (const std::string_view start : {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv}) {
    if (file.starts_with(start)) return "TIFF";
  }
  if (file.starts_with("GIF87a") || file.starts_with("GIF89a")) return "GIF";
  const bool is_netpbm =
      file[0] == 'P' && file[1] >= '1' && file[1] <= '6' && " \t\r\n"sv.find(file[2]) != ""sv.npos;
  return is_netpbm ? "PNM" : "";
}

}  // namespace learner::data::codec
