#pragma once

#include <memory>

#include "data/file_tree.hpp"

namespace learner {

// The files of a folder, an archive, or a folder in one, as in "pets.zip/train". Where it holds
// archives in place of subfolders, as ImageNet's does, each of those stands for a subfolder. What
// is compressed is unpacked to a nameless file in `scratch`.
std::unique_ptr<FileTree> open_tree(const std::string& root, const Path& scratch);

// The name without ".tar", ".tar.gz", ".zip" or the like; empty if it has no such ending.
std::string_view archive_stem(std::string_view name);

}  // namespace learner
