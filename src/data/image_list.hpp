#pragma once

#include <string>
#include <vector>

#include "data/class_names.hpp"
#include "data/file_tree.hpp"

namespace learner {

struct ListedImage {
  std::string name;
  int label;
};

struct ImageList {
  std::vector<ListedImage> images;
  ClassNames classes;  // None if the labels were numbers and no names were given.
};

// One image a line, as in list_rows.hpp. Words as labels are numbered by `classes`, or else in
// sorted order.
ImageList parse_image_list(std::string_view text, const Path& file,
                           const std::optional<ClassNames>& classes);

// Says whether some of the images are in `tree`. If none is as written, their paths may be from
// another machine or include the root, and then it drops the start that keeps them from being
// found.
bool relocate(std::vector<ListedImage>& images, const FileTree& tree);

}  // namespace learner
