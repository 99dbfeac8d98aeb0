#include <deque>

#include "base/files.hpp"
#include "caffe/format/numpy_file.hpp"
#include "data/sources/open_source.hpp"

namespace learner {
namespace {

class NumpyFiles : public Source {
 public:
  NumpyFiles(Path folder, const google::protobuf::RepeatedPtrField<std::string>& names)
      : folder_(std::move(folder)) {
    for (const std::string& name : names) {
      const Path path = folder_ / (name + ".npy");
      with_context(path.string(), [&] {
        const Index rows = files_.emplace_back(path).shape()[0];
        if (rows == files_.front().shape()[0]) return;
        fail("it has {} rows, but {}.npy has {}; the first axis must count the samples", rows,
             names[0], files_.front().shape()[0]);
      });
    }
  }

  Index size() const override { return files_.front().shape()[0]; }

  RecordFormat format() const override {
    RecordFormat format;
    for (const NumpyFile& file : files_)
      format.fields.emplace_back(file.shape().begin() + 1, file.shape().end());
    return format;
  }

  Record read(Index number) const override {
    Record record;
    for (const NumpyFile& file : files_) file.read_row(number, record.values);
    return record;
  }

  void prefetch(Index number) const override {
    for (const NumpyFile& file : files_) file.prefetch(number);
  }

  std::string describe(Index number) const override {
    return fmt::format("row {} of {}", number, folder_.string());
  }

  std::uint64_t fingerprint() const override {
    constexpr Index kSampledRows = 16;
    std::uint64_t sum = 0;
    for (const Index number : spread_sample(size(), kSampledRows)) {
      for (const NumpyFile& file : files_) sum = checksum(file.row_bytes(number), sum);
    }
    return sum;
  }

 private:
  Path folder_;
  std::deque<NumpyFile> files_;
};

}  // namespace

std::shared_ptr<const Source> open_numpy_files(const LayerSpec& layer) {
  const Path folder =
      find_named_path(layer.param.numpy_data_param().source(), layer.origin.file(), "the folder");
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error))
    fail("{} is no folder; give the one that has a .npy file for each top", folder.string());
  return std::make_shared<NumpyFiles>(folder, layer.param.top());
}

}  // namespace learner
