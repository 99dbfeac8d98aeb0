#pragma once

#include "convert/imageset.hpp"
#include "data/file_tree.hpp"
#include "data/image_list.hpp"

namespace learner {

// A file with an image's extension counts even if it is damaged, so that it is reported.
bool is_image(const FileTree& tree, const std::string& name);

// The images at any depth in each subfolder, which is their class, in the order of their names.
// Classes are numbered by `classes`, or else in sorted order. It throws if the folders
// are not the classes, or a class would be lost.
ImageList list_class_folders(const FileTree& tree, const ImagesetOptions& options,
                             const std::optional<ClassNames>& classes);

}  // namespace learner
