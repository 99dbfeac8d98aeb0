#pragma once

#include <string>
#include <vector>

#include "base/text_file.hpp"
#include "data/file_tree.hpp"

namespace learner {

// The images that `predict` is given.
struct ImageSet {
  struct Entry {
    std::string name;  // Within the folder.
    std::string label = {};
  };

  bool has_labels() const;

  Folder folder;
  std::vector<Entry> images = {};
  bool labels_are_folders = false;
};

// `path` is an image, a list, or a folder, whose subfolders are labels. A list's paths count from
// `root`, or without one from the working folder or the list's.
ImageSet find_images(const Path& path, const std::string& root, const Encoding& encoding);

}  // namespace learner
