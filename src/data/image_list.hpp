#pragma once

#include <string>
#include <vector>

#include "base/files.hpp"

namespace learner {

struct ListedImage {
  std::string path;
  int label;
};

// One image a line: its path, blanks, and a whole number. Empty lines are skipped.
std::vector<ListedImage> read_image_list(const Path& file);

}  // namespace learner
