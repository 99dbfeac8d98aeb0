#include "convert/mnist.hpp"

#include <zlib.h>

#include "base/error.hpp"
#include "convert/image_record.hpp"
#include "data/database_writer.hpp"

namespace learner {
namespace {

// Unsigned bytes with `axes` axes. zlib reads a file that is not compressed as it is.
class IdxFile {
 public:
  IdxFile(const Path& path, int axes, std::string_view what)
      : path_(path), file_(gzopen(path.c_str(), "rb")) {
    if (!file_) fail("cannot open {}: {}", path.string(), system_error_text());
    if (read_number() != 0x800 + axes) fail("{} is not an IDX file of {}", path.string(), what);
    for (int axis = 0; axis < axes; ++axis) shape_.push_back(read_number());
  }

  const Shape& shape() const { return shape_; }

  std::string read(Index count) {
    std::string bytes(count, '\0');
    if (gzread(file_.get(), bytes.data(), count) != count) {
      fail("{} is cut short or damaged", path_.string());
    }
    return bytes;
  }

 private:
  Index read_number() {
    Index number = 0;
    for (const char byte : read(4)) number = number << 8 | static_cast<unsigned char>(byte);
    return number;
  }

  Path path_;
  Owned<gzFile, gzclose> file_;
  Shape shape_;
};

}  // namespace

Index convert_mnist(const Path& images, const Path& labels, const Path& database, bool overwrites) {
  IdxFile image_file(images, 3, "images");
  IdxFile label_file(labels, 1, "labels");
  const Shape& shape = image_file.shape();
  if (shape[0] == 0 || shape[0] != label_file.shape()[0]) {
    fail("{} has {} images and {} has {} labels; they must be as many, and some", images.string(),
         shape[0], labels.string(), label_file.shape()[0]);
  }
  with_context(images.string(), [&] { check_shape({shape[1], shape[2]}); });

  DatabaseWriter writer(database, overwrites);
  for (Index i = 0; i < shape[0]; ++i) {
    const int label = static_cast<unsigned char>(label_file.read(1)[0]);
    writer.add(fmt::format("{:08}", i),
               raw_datum({1, shape[1], shape[2]}, image_file.read(shape[1] * shape[2]), label));
  }
  writer.finish();
  return shape[0];
}

}  // namespace learner
