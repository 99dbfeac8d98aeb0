#include "convert/cifar.hpp"

#include <glog/logging.h>

#include "base/error.hpp"
#include "base/interrupt.hpp"
#include "base/text.hpp"
#include "convert/archive.hpp"
#include "convert/image_record.hpp"
#include "convert/packed_tree.hpp"
#include "data/database.hpp"
#include "data/database_writer.hpp"

namespace learner {
namespace {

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
        "it is cut short, or is not CIFAR-10's: {} bytes are no whole records of {}; download it "
        "again",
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

}  // namespace learner
