#include "caffe/format/schema.hpp"
#include "data/convert/imageset.hpp"
#include "data/image/processing.hpp"

namespace learner::data {

using caffe::Interpolation;

namespace {

Image stored_pixels(const Picture& picture, const RecordOptions& options) {
  if (options.size.height > 0)
    return resized(picture.decode_all(), options.size, Interpolation::linear);
  if (options.shorter_side == 0) return picture.decode_all();
  const caffe::Size before = picture.format().size;
  const double scale = before.scale_to_shorter(options.shorter_side);
  const caffe::Size size = before.scaled(scale, scale);
  const Interpolation interpolation = scale < 1 ? Interpolation::area : Interpolation::linear;
  return picture.resize(Rect::whole(before), size, interpolation, Rect::whole(size)).image;
}

std::string encoded_datum(std::string file, int label) {
  caffe::Datum datum;
  datum.set_data(std::move(file));
  datum.set_label(label);
  datum.set_encoded(true);
  return datum.SerializeAsString();
}

}  // namespace

ImageRecord make_record(std::string file, int label, const RecordOptions& options,
                        bool gives_pixels) {
  const Colours colours = options.grey ? Colours::grey : Colours::bgr;
  const std::string_view format = image_format(file);
  if (!options.encoded) {
    Image image = stored_pixels(*open_picture(std::move(file), colours, Flaws::refused), options);
    return {raw_datum(image.shape(), planar_bytes(image), label), image.shape(),
            gives_pixels ? std::optional(std::move(image)) : std::nullopt};
  }
  // Caffe cannot decode a GIF.
  const bool keeps_bytes = !options.resizes() && format != "GIF" &&
                           (options.encoding.empty() || options.encoding == format);
  if (!keeps_bytes) {
    const std::string_view usual = format == "JPEG" ? "JPEG" : "PNG";
    file = encode_image(
        stored_pixels(*open_picture(std::move(file), colours, Flaws::refused), options),
        options.encoding.empty() ? usual : options.encoding);
  }
  ImageRecord record{encoded_datum(file, label), {}, std::nullopt};
  const std::unique_ptr<Picture> picture = open_picture(std::move(file), colours, Flaws::refused);
  record.shape = picture->format().shape();
  if (gives_pixels) record.pixels = picture->decode_all();
  if (!gives_pixels && keeps_bytes) picture->check_whole();
  return record;
}

std::string raw_datum(const Shape& shape, std::string planes, int label) {
  caffe::Datum datum;
  datum.set_channels(static_cast<int>(shape[0]));
  datum.set_height(static_cast<int>(shape[1]));
  datum.set_width(static_cast<int>(shape[2]));
  datum.set_data(std::move(planes));
  datum.set_label(label);
  return datum.SerializeAsString();
}

}  // namespace learner::data
