#pragma once

#include <optional>
#include <string>

#include "image/picture.hpp"

namespace learner {

// How images are stored.
struct RecordOptions {
  bool resizes() const { return size.height > 0 || shorter_side > 0; }

  bool grey = false;
  Size size = {0, 0};      // Resize to this, exactly as Caffe does.
  Index shorter_side = 0;  // Or keep the proportions, and average the pixels that merge.
  bool encoded = false;
  std::string encoding = {};  // "JPEG" or "PNG"; without one, a JPEG stays one.
};

struct ImageRecord {
  std::string datum;
  Shape shape;
  std::optional<Image> pixels;  // If they were asked for: as a reader of the record will see them.
};

// It decodes even a file that it stores unchanged, to find damage now and not in training.
ImageRecord make_record(std::string file, int label, const RecordOptions& options,
                        bool gives_pixels);

// Of pixels in C x H x W order.
std::string raw_datum(const Shape& shape, std::string planes, int label);

}  // namespace learner
