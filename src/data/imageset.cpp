#include "data/imageset.hpp"

#include <glog/logging.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "caffe.pb.h"
#include "data/lmdb.hpp"

namespace learner {
namespace {

constexpr Index kProgressInterval = 1000;

struct Converted {
  caffe::Datum datum;
  Shape shape;
};

// Caffe puts the root before the path as it is; a folder without its last slash is meant as one.
Path image_path(const std::string& root, const std::string& listed) {
  std::error_code error;
  const bool lacks_slash = !root.ends_with('/') && std::filesystem::is_directory(root, error);
  return root + (lacks_slash ? "/" : "") + listed;
}

Converted convert_image(std::string file, const ImagesetOptions& options) {
  Image image = decode_image(file, Colours::as_stored);
  const Index channels = options.grey ? 1 : 3;
  const bool resizes = options.height > 0;
  const bool is_unchanged = !resizes && image.channels == channels;
  if (image.channels != channels)
    image = decode_image(file, options.grey ? Colours::grey : Colours::bgr);
  if (resizes) image = resized(image, options.height, options.width);

  Converted result{{}, {image.channels, image.height, image.width}};
  caffe::Datum& datum = result.datum;
  datum.set_encoded(options.encoded);
  if (options.encoded) {
    const ImageFormat stored = *image_format(file);
    const ImageFormat wanted = options.encoding.value_or(stored);
    datum.set_data(is_unchanged && wanted == stored ? std::move(file)
                                                    : encode_image(image, wanted));
  } else {
    datum.set_channels(static_cast<int>(image.channels));
    datum.set_height(static_cast<int>(image.height));
    datum.set_width(static_cast<int>(image.width));
    datum.set_data(planar_bytes(image));
  }
  return result;
}

std::optional<Converted> try_to_convert(const Path& path, const ImagesetOptions& options) {
  try {
    std::string file = read_file(path);
    return with_context(path.string(), [&] { return convert_image(std::move(file), options); });
  } catch (const Error& error) {
    LOG(WARNING) << "Skipping an image: " << error.what();
    return std::nullopt;
  }
}

void shuffle(std::vector<ListedImage>& images, std::uint64_t seed) {
  const Random random(seed);
  for (std::size_t i = images.size(); i > 1; --i)
    std::swap(images[i - 1], images[random.below(i, i)]);
}

}  // namespace

Index convert_imageset(const std::string& root, std::vector<ListedImage> images,
                       const Path& database, const ImagesetOptions& options) {
  if (options.shuffle_seed) shuffle(images, *options.shuffle_seed);
  DatabaseWriter writer(database);
  Index written = 0;
  Shape first_shape;
  for (std::size_t i = 0; i < images.size(); ++i) {
    const Path path = image_path(root, images[i].path);
    std::optional<Converted> converted = try_to_convert(path, options);
    if (!converted) continue;
    if (written == 0) first_shape = converted->shape;
    if (options.check_size && converted->shape != first_shape) {
      fail("{} has shape {}, but the first image has {}; give --resize_height and --resize_width",
           path.string(), to_string(converted->shape), to_string(first_shape));
    }
    converted->datum.set_label(images[i].label);
    writer.add(fmt::format("{:08}_{}", i, images[i].path), converted->datum.SerializeAsString());
    if (++written % kProgressInterval == 0) LOG(INFO) << "Processed " << written << " files.";
  }
  if (written == 0) {
    fail("none of the {} listed images could be read; is \"{}\" their folder?", images.size(),
         root);
  }
  writer.finish();
  return written;
}

}  // namespace learner
