#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/text_file.hpp"
#include "data/image/picture.hpp"
#include "data/sources/file_tree.hpp"
#include "data/sources/image_list.hpp"

namespace learner::data {

// How images are stored.
struct RecordOptions {
  bool resizes() const { return size.height > 0 || shorter_side > 0; }

  bool grey = false;
  caffe::Size size = {0, 0};  // Resize to this, exactly as Caffe does.
  Index shorter_side = 0;     // Or keep the aspect ratio, and average the pixels that merge.
  bool encoded = false;
  std::string encoding = {};  // "JPEG" or "PNG"; if empty, a JPEG stays a JPEG.
};

struct ImageRecord {
  std::string datum;
  Shape shape;
  std::optional<Image> pixels;  // If requested, the pixels as a reader of the record will see them.
};

// It decodes even a file that it stores unchanged, to find damage now and not in training.
ImageRecord make_record(std::string file, int label, const RecordOptions& options,
                        bool gives_pixels);

// Makes a Datum from pixels in C x H x W order.
std::string raw_datum(const Shape& shape, std::string planes, int label);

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
  Path mean_file = {};        // For the mean of the records in `database`.
  bool skips_broken = false;  // Skips unreadable images without a limit.
  Encoding encoding = {};
  bool overwrites = false;
  int threads = 1;
};

// Writes the images as an LMDB, or as two. One that cannot be read is skipped, is listed in the
// database's skipped.txt, and leaves a gap in the keys. If that is more than 1 in 100, or a whole
// class, nothing is written.
void convert_imageset(const ImagesetOptions& options);

// A file with an image's extension counts even if it is damaged, so that it is reported.
bool is_image(const FileTree& tree, const std::string& name);

// The images at any depth in each subfolder, which is their class, in the order of their names.
// Classes are numbered by `classes`, or else in sorted order. It throws if the folders
// are not the classes, or a class would be lost.
ImageList list_class_folders(const FileTree& tree, const ImagesetOptions& options,
                             const std::optional<ClassNames>& classes);

}  // namespace learner::data
