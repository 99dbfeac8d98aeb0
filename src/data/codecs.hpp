#pragma once

#include <optional>

#include "data/image.hpp"

namespace learner {

enum class ImageFormat { jpeg, png };
enum class Colours { as_stored, grey, bgr };

// By the file's first bytes.
std::optional<ImageFormat> image_format(std::string_view file);

Image decode_image(std::string_view file, Colours colours);
std::string encode_image(const Image& image, ImageFormat format);

}  // namespace learner
