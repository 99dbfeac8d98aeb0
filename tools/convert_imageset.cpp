#include <glog/logging.h>

#include "backend_flag.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "data/imageset.hpp"

DEFINE_bool(gray, false, "store one channel in place of three");
DEFINE_bool(shuffle, false, "store the images in a random order");
DEFINE_uint64(seed, 0, "the seed of that order (0)");
DEFINE_uint32(resize_height, 0, "resize to this height; needs --resize_width");
DEFINE_uint32(resize_width, 0, "resize to this width; needs --resize_height");
DEFINE_bool(check_size, false, "fail unless all images have one size");
DEFINE_bool(encoded, false, "store image files in place of pixels");
DEFINE_string(encode_type, "",
              "jpg or png, which implies --encoded; the default is each image's own");

namespace {

using learner::fail;
using learner::ImageFormat;
using learner::UsageError;

std::optional<ImageFormat> encoding() {
  std::string type = learner::to_lower(FLAGS_encode_type);
  if (type.starts_with('.')) type.erase(0, 1);
  if (type.empty()) return std::nullopt;
  if (type == "jpg" || type == "jpeg") return ImageFormat::jpeg;
  if (type == "png") return ImageFormat::png;
  fail<UsageError>("--encode_type is \"{}\"; it must be jpg or png", FLAGS_encode_type);
}

void convert_imageset(const std::vector<std::string>& words) {
  check_backend();
  if ((FLAGS_resize_height == 0) != (FLAGS_resize_width == 0)) {
    fail<UsageError>("give both --resize_height and --resize_width");
  }
  if (std::uint64_t{FLAGS_resize_height} * FLAGS_resize_width > learner::kMaxImagePixels) {
    fail<UsageError>("a resized image has at most {} pixels", learner::kMaxImagePixels);
  }
  const learner::ImagesetOptions options{
      .grey = FLAGS_gray,
      .shuffle_seed = FLAGS_shuffle ? std::optional(FLAGS_seed) : std::nullopt,
      .height = FLAGS_resize_height,
      .width = FLAGS_resize_width,
      .check_size = FLAGS_check_size,
      .encoded = FLAGS_encoded || encoding().has_value(),
      .encoding = encoding()};
  std::vector<learner::ListedImage> images = learner::read_image_list(words[1]);
  const learner::Index listed = std::ssize(images);
  const learner::Index written =
      learner::convert_imageset(words[0], std::move(images), words[2], options);
  LOG_IF(WARNING, written < listed)
      << "Skipped " << listed - written << " of " << listed << " images.";
  LOG(INFO) << "Processed " << written << " files.";
}

}  // namespace

int main(int argc, char** argv) {
  const learner::cli::Usage usage{
      "convert_imageset [FLAGS] ROOT LIST DB",
      "Writes JPEG and PNG images as an LMDB. Each line of LIST is a path under ROOT and a label.",
      {"gray", "shuffle", "seed", "resize_height", "resize_width", "check_size", "encoded",
       "encode_type", "backend"}};
  return learner::cli::run_tool(argc, argv, usage, 3, 3, convert_imageset);
}
