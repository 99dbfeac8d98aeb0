#pragma once

#include <optional>

#include "data/codecs.hpp"
#include "data/image_list.hpp"

namespace learner {

struct ImagesetOptions {
  bool grey = false;
  std::optional<std::uint64_t> shuffle_seed = {};
  Index height = 0, width = 0;  // Both 0: no resizing.
  bool check_size = false;
  bool encoded = false;
  std::optional<ImageFormat> encoding = {};  // Without one, each image keeps its format.
};

// Writes the images as an LMDB. One that cannot be read is skipped with a warning, and leaves a gap
// in the keys. Returns the number written.
Index convert_imageset(const std::string& root, std::vector<ListedImage> images,
                       const Path& database, const ImagesetOptions& options);

}  // namespace learner
