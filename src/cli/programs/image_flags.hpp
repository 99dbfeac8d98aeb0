#pragma once

// The flags that both converters of image files have.

#include "base/text.hpp"
#include "base/text_file.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/imageset.hpp"

DEFINE_bool(gray, false, "store one channel instead of three");
DEFINE_uint32(resize_height, 0, "resize to this height; needs --resize_width");
DEFINE_uint32(resize_width, 0, "resize to this width; needs --resize_height");
DEFINE_bool(check_size, false, "fail unless all images have the same size");
DEFINE_bool(encoded, false,
            "store image files instead of raw pixels; they are unchanged unless they are resized");
DEFINE_string(encode_type, "",
              "jpg or png, which implies --encoded; the default is each image's own");
DEFINE_string(encoding, "",
              "the text encoding of lists, labels and folder names, if it is not UTF-8");
DEFINE_bool(skip_broken, false, "skip and list everything that cannot be read, with no limit");

namespace learner::cli {

inline Encoding text_encoding() { return {FLAGS_encoding, "--encoding"}; }

inline std::string image_encoding() {
  std::string type = to_lower(FLAGS_encode_type);
  if (type.starts_with('.')) type.erase(0, 1);
  if (type.empty()) return "";
  if (type == "jpg" || type == "jpeg") return "JPEG";
  if (type == "png") return "PNG";
  fail<UsageError>("--encode_type is \"{}\"; it must be jpg or png", FLAGS_encode_type);
}

inline data::RecordOptions record_options(std::uint32_t shorter_side) {
  if ((FLAGS_resize_height == 0) != (FLAGS_resize_width == 0)) {
    fail<UsageError>("give both --resize_height and --resize_width, or give --resize_shorter");
  }
  if (FLAGS_resize_height > 0 && shorter_side > 0) {
    fail<UsageError>("give --resize_shorter, or --resize_height and --resize_width, not both");
  }
  const std::uint64_t height = std::max(FLAGS_resize_height, shorter_side);
  if (height * std::max(FLAGS_resize_width, shorter_side) > caffe::kMaxImagePixels) {
    fail<UsageError>("a resized image can have at most {} pixels", caffe::kMaxImagePixels);
  }
  return {.grey = FLAGS_gray,
          .size = {FLAGS_resize_height, FLAGS_resize_width},
          .shorter_side = shorter_side,
          .encoded = FLAGS_encoded || !image_encoding().empty(),
          .encoding = image_encoding()};
}

}  // namespace learner::cli
