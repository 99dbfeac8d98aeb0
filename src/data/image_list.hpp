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

// Whether some of the images are in `tree`.
bool has_some(const FileTree& tree, const std::vector<ListedImage>& images);

// For images that are not: a sentence that says with which start of their paths left out they
// would be, or else nothing.
std::string shorter_path_hint(const FileTree& tree, const std::vector<ListedImage>& images);

}  // namespace learner
