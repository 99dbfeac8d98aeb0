#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.hpp"
#include "data/sources/class_names.hpp"
#include "data/sources/file_tree.hpp"

namespace learner::data {

// One image's line of a list. `text` points into the list's text.
struct ListRow {
  // `wanted` is the kind of label that it lacks.
  [[noreturn]] void refuse(const Path& file, std::string_view wanted) const;

  int line;
  std::string_view text;
  std::string path, label;  // They may keep their quotes.
};

// Paths and labels are separated by blanks, a comma or a semicolon. A title and a header may come
// first, and the header allows other columns. `file` is for messages.
enum class Labels { required, optional };
std::vector<ListRow> read_list_rows(std::string_view text, const Path& file,
                                    Labels labels = Labels::required);

// A spreadsheet or pandas may write the label 3 as "3.0".
std::optional<double> number_in(std::string_view label);
bool is_number(std::string_view label);

struct ListedImage {
  std::string name;
  int label;
};

struct ImageList {
  std::vector<ListedImage> images;
  ClassNames classes;  // None if the labels were numbers and no names were given.
};

// Parses a list with one image per line. Labels that are words are numbered by `classes`, or else
// in sorted order.
ImageList parse_image_list(std::string_view text, const Path& file,
                           const std::optional<ClassNames>& classes);

// Whether some of the images are in `tree`.
bool has_some(const FileTree& tree, const std::vector<ListedImage>& images);

// For images that are missing: a hint that says which prefix to remove from their paths, or else an
// empty string.
std::string shorter_path_hint(const FileTree& tree, const std::vector<ListedImage>& images);

}  // namespace learner::data
