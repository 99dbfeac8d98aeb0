#include <deque>

#include "base/files.hpp"
#include "caffe/format/numpy_file.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

using caffe::NumpyFile;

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

  caffe::RecordFormat format() const override {
    caffe::RecordFormat format;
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

// Each host reads its own files.
std::shared_ptr<const Source> open_numpy_files(const SourceRequest& request) {
  const caffe::LayerSpec& layer = request.layer;
  const Path folder =
      find_named_path(layer.param.numpy_data_param().source(), layer.origin.file(), "the folder");
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error))
    fail("{} is not a folder; give the folder that has a .npy file for each top", folder.string());
  return std::make_shared<NumpyFiles>(folder, layer.param.top());
}

const RegisterSource kNumpyData({.name = "NumpyData",
                                 .type = {"numpy_data_param"},
                                 .open = open_numpy_files});

}  // namespace
}  // namespace learner::data
