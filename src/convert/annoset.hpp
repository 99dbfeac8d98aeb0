#pragma once

#include <optional>

#include "base/files.hpp"

namespace learner {

struct AnnosetOptions {
  enum class Kind { boxes, keypoints };

  Path root, annotations, database;
  Path labels = {};               // Without it, the annotations name the classes.
  std::optional<Kind> kind = {};  // Without it, keypoints if there are any.
  bool grey = false;
  bool shuffles = false;
  bool skips_broken = false;
  bool overwrites = false;
  int threads = 1;
};

// Writes an LMDB of AnnotatedDatums: one for each image, or with keypoints for each person.
void convert_annoset(const AnnosetOptions& options);

}  // namespace learner
