#include "data/convert/mnist_cifar.hpp"

#include <glog/logging.h>
#include <zlib.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "data/convert/archive.hpp"
#include "data/convert/imageset.hpp"
#include "data/sources/database.hpp"
#include "data/sources/database_writer.hpp"

namespace learner::data {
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
      fail("{} is truncated or damaged", path_.string());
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

constexpr Index kSide = 32;
constexpr std::size_t kRecordBytes = 1 + 3 * kSide * kSide;  // The label comes first.
constexpr int kClasses = 10;
constexpr int kTrainingFiles = 5;
// Keys have five digits, as Caffe's.
constexpr Index kMostRecords = 100000;

std::optional<std::string> locate(const FileTree& tree, const std::string& name) {
  for (const char* folder : {"", "cifar-10-batches-bin/", "cifar-10-binary/"}) {
    for (const char* ending : {"", ".gz"}) {
      if (auto found = tree.locate(folder + name + ending)) return found;
    }
  }
  return std::nullopt;
}

void add_batch(std::string_view bytes, DatabaseWriter& writer, Index& written) {
  if (bytes.empty() || bytes.size() % kRecordBytes != 0) {
    fail(
        "it is truncated, or is not a CIFAR-10 file: its {} bytes are not a multiple of the record "
        "size of {}; download it again",
        bytes.size(), kRecordBytes);
  }
  for (std::size_t start = 0; start < bytes.size(); start += kRecordBytes) {
    const int label = static_cast<unsigned char>(bytes[start]);
    if (label >= kClasses)
      fail("record {} has the label {}, so this is not CIFAR-10", start / kRecordBytes, label);
    if (written == kMostRecords) fail("the files exceed the limit of {} records", kMostRecords);
    writer.add(fmt::format("{:05}", written++),
               raw_datum({3, kSide, kSide}, std::string(bytes.substr(start + 1, kRecordBytes - 1)),
                         label));
  }
}

Index fill(const FileTree& tree, const std::vector<std::string>& files, DatabaseWriter& writer) {
  Index written = 0;
  for (const std::string& file : files) {
    const std::optional<std::string> name = locate(tree, file);
    if (!name) {
      fail(
          "there is no {}; get CIFAR-10's binary version, cifar-10-binary.tar.gz, not the one for "
          "Python",
          tree.describe(file));
    }
    with_context(tree.describe(*name), [&] {
      const std::string bytes = tree.read(*name);
      add_batch(name->ends_with(".gz") ? unpacked(bytes) : bytes, writer, written);
    });
  }
  wire::DatabaseInfo info;
  info.set_channels(3);
  info.set_channel_order(wire::DatabaseInfo::RGB);
  ClassNames classes;
  if (const auto names = locate(tree, "batches.meta.txt"))
    classes = {split(trim(unpacked(tree.read(*names))), '\n'), {}};
  writer.describe(info, classes);
  return written;
}

}  // namespace

Index convert_mnist(const Path& images, const Path& labels, const Path& database, bool overwrites) {
  IdxFile image_file(images, 3, "images");
  IdxFile label_file(labels, 1, "labels");
  const Shape& shape = image_file.shape();
  if (shape[0] == 0 || shape[0] != label_file.shape()[0]) {
    fail("{} has {} images and {} has {} labels; the counts must be equal and above 0",
         images.string(), shape[0], labels.string(), label_file.shape()[0]);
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

void convert_cifar(const std::string& input, const Path& folder, bool overwrites) {
  DatabaseWriter training(folder / "cifar10_train_lmdb", overwrites);
  DatabaseWriter test(folder / "cifar10_test_lmdb", overwrites);
  const std::unique_ptr<FileTree> tree = open_tree(input, training.scratch());
  std::vector<std::string> training_files;
  for (int i = 1; i <= kTrainingFiles; ++i)
    training_files.push_back(fmt::format("data_batch_{}.bin", i));
  const Index trained = fill(*tree, training_files, training);
  const Index tested = fill(*tree, {"test_batch.bin"}, test);
  training.sync();
  test.finish();
  training.finish();
  LOG(INFO) << fmt::format("Wrote {} training and {} test records in {}", trained, tested,
                           folder.string());
}

}  // namespace learner::data
