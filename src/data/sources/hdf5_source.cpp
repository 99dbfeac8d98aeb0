#include <algorithm>
#include <list>
#include <mutex>

#include "base/files.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "caffe/format/hdf5.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

using caffe::Hdf5File;

namespace {

class Hdf5Files : public Source {
 public:
  Hdf5Files(std::vector<Path> files, std::vector<std::string> datasets, const JobFiles& job)
      : files_(std::move(files)), datasets_(std::move(datasets)) {
    const auto about = [&](std::size_t file, auto look) {
      const std::lock_guard lock(caffe::hdf5_turn());
      return with_context(files_[file].string(),
                          [&] { return look(Hdf5File(files_[file], datasets_)); });
    };
    fields_ = about(0, [&](const Hdf5File& file) { return fields_of(file); });
    const std::string counts = job.once([&] {
      std::string text;
      for (std::size_t i = 0; i < files_.size(); ++i) {
        text +=
            fmt::format("{} ", about(i, [&](const Hdf5File& file) { return checked_rows(file); }));
        note_progress();
      }
      return text;
    });
    for (const std::string& count : split(counts, ' ')) {
      rows_.push_back(parse_integer(count).value());
      starts_.push_back(starts_.back() + rows_.back());
    }
    if (starts_.back() == 0) fail("its files have no rows");
  }

  ~Hdf5Files() override {
    const std::lock_guard lock(caffe::hdf5_turn());
    open_.clear();
  }

  Index size() const override { return starts_.back(); }
  caffe::RecordFormat format() const override { return {std::nullopt, fields_}; }
  std::vector<Index> groups() const override { return rows_; }

  Record read(Index number) const override {
    const std::size_t index = file_of(number);
    const std::lock_guard lock(caffe::hdf5_turn());
    const Hdf5File& file = opened(index);
    Record record;
    for (std::size_t i = 0; i < datasets_.size(); ++i) {
      file.read_row(i, number - starts_[index], record.values);
    }
    return record;
  }

  std::string describe(Index number) const override {
    const std::size_t index = file_of(number);
    return fmt::format("row {} of {}", number - starts_[index], files_[index].string());
  }

  // By convention, a last top of one whole number is the label.
  std::optional<int> label(Index number) const override {
    if (fields_.size() < 2 || element_count(fields_.back()) != 1) return std::nullopt;
    try {
      const float value = read(number).values.back();
      if (value != std::trunc(value) || std::abs(value) > 1e9F) return std::nullopt;
      return static_cast<int>(value);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  std::uint64_t fingerprint() const override {
    constexpr Index kSampledRows = 16;
    std::uint64_t sum = 0;
    for (const Index number : spread_sample(size(), kSampledRows)) {
      const std::vector<float> values =
          with_context(describe(number), [&] { return read(number).values; });
      sum = checksum({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)},
                     sum);
    }
    return sum;
  }

 private:
  static constexpr std::size_t kMostOpenFiles = 3;

  std::vector<Shape> fields_of(const Hdf5File& file) const {
    std::vector<Shape> fields;
    fields.reserve(datasets_.size());
    for (std::size_t i = 0; i < datasets_.size(); ++i) {
      fields.emplace_back(file.shape(i).begin() + 1, file.shape(i).end());
    }
    return fields;
  }

  Index checked_rows(const Hdf5File& file) const {
    const std::vector<Shape> fields = fields_of(file);
    for (std::size_t i = 0; i < datasets_.size(); ++i) {
      if (fields[i] != fields_[i]) {
        fail("a row of \"{}\" has shape {}, but in {} it has {}; they must be equal", datasets_[i],
             to_string(fields[i]), files_[0].string(), to_string(fields_[i]));
      }
      if (file.shape(i)[0] != file.shape(0)[0]) {
        fail("\"{}\" has {} rows, but \"{}\" has {}; the first axis must count the samples",
             datasets_[i], file.shape(i)[0], datasets_[0], file.shape(0)[0]);
      }
    }
    return file.shape(0)[0];
  }

  std::size_t file_of(Index number) const {
    return std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
  }

  const Hdf5File& opened(std::size_t index) const {
    for (const auto& [number, file] : open_) {
      if (number == index) return *file;
    }
    std::unique_ptr<Hdf5File> file;
    try {
      file = std::make_unique<Hdf5File>(files_[index], datasets_);
      if (checked_rows(*file) != rows_[index]) fail("its number of rows is different");
    } catch (const MachineError&) {
      throw;
    } catch (const Error& error) {
      fail<DataError>("the file has changed, or differs between hosts: {}", error.what());
    }
    if (open_.size() == kMostOpenFiles) open_.pop_front();
    return *open_.emplace_back(index, std::move(file)).second;
  }

  std::vector<Path> files_;
  std::vector<std::string> datasets_;
  std::vector<Shape> fields_;
  std::vector<Index> rows_;
  std::vector<Index> starts_{0};
  mutable std::list<std::pair<std::size_t, std::unique_ptr<Hdf5File>>> open_;
};

std::vector<Path> listed_files(const Path& list, const Encoding& encoding, const JobFiles& job) {
  constexpr std::size_t kMaxListBytes = std::size_t{64} << 20;
  if (const std::string type = to_lower(list.extension().string());
      type == ".h5" || type == ".hdf5") {
    return {list};
  }
  const std::string text = job.read_text(list, encoding, kMaxListBytes);
  if (text.find('\0') != std::string::npos) {
    fail("{} is not text; it should name one HDF5 file per line", list.string());
  }
  std::vector<Path> files;
  for (const std::string& line : split(text, '\n')) {
    std::string name = unquoted(trim(line));
    std::ranges::replace(name, '\\', '/');
    if (!name.empty()) files.push_back(find_named_path(name, list, "the HDF5 file"));
  }
  if (files.empty()) fail("{} is empty; it should name one HDF5 file per line", list.string());
  return files;
}

// Each top is a field. The list is read once for the job, but each host reads its own files.
std::shared_ptr<const Source> open_hdf5_files(const SourceRequest& request) {
  const caffe::LayerSpec& layer = request.layer;
  const JobFiles& job = layer.origin.files();
  const Path list = job.find(layer.param.hdf5_data_param().source(), layer.origin.file(),
                             "the list of HDF5 files");
  return std::make_shared<Hdf5Files>(
      listed_files(list, {layer.param.hdf5_data_param().encoding(), "hdf5_data_param.encoding"},
                   job),
      std::vector(layer.param.top().begin(), layer.param.top().end()), job);
}

const RegisterSource kHdf5Data({.name = "HDF5Data",
                                .type = {"hdf5_data_param"},
                                .open = open_hdf5_files});

}  // namespace
}  // namespace learner::data
