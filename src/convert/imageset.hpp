#pragma once

#include "base/files.hpp"
#include "base/text_file.hpp"
#include "convert/image_record.hpp"

namespace learner {

struct ImagesetOptions {
  std::string root;  // A folder or an archive.
  Path list;         // Without one, each subfolder is a class.
  Path database;
  Path labels = {};  // Class names that give the numbering.

  RecordOptions record = {};
  bool shuffles = false;
  std::uint64_t seed = 0;
  bool checks_size = false;
  double val_fraction = 0;
  Path val_database = {};
  Path mean_file = {};        // Of the records in `database`.
  bool skips_broken = false;  // However many there are.
  Encoding encoding = {};
  bool overwrites = false;
  int threads = 1;
};

// Writes the images as an LMDB, or as two. One that cannot be read is skipped, is listed in the
// database's skipped.txt, and leaves a gap in the keys. If that is more than 1 in 100, or a whole
// class, nothing is written.
void convert_imageset(const ImagesetOptions& options);

}  // namespace learner
