#pragma once

#include <optional>

#include "base/files.hpp"
#include "base/text_file.hpp"
#include "convert/image_record.hpp"

namespace learner {

struct AnnosetOptions {
  enum class Kind { boxes, keypoints };

  Path root, annotations, database;
  Path labels = {};               // Without it, the annotations name the classes.
  std::optional<Kind> kind = {};  // Without it, keypoints if there are any.
  std::string format = {};  // Of the files that a list names; by default, each one's extension.
  Encoding encoding = {};
  RecordOptions record = {.encoded = true};
  // The SSD fork's: the shorter side grows to the first, and the longer one shrinks to the second.
  Index least_side = 0, most_side = 0;
  bool checks_size = false;
  bool shuffles = false;
  bool skips_broken = false;
  bool overwrites = false;
  int threads = 1;
};

// Writes an LMDB of AnnotatedDatums: one for each image, or with keypoints for each person.
void convert_annoset(const AnnosetOptions& options);

}  // namespace learner
