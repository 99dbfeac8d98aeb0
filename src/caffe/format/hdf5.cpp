#include "caffe/format/hdf5.hpp"

#include <array>
#include <deque>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "caffe/format/blobs.hpp"
#include "caffe/format/hdf5_library.hpp"

namespace learner::caffe {
namespace {

// A compressed chunk holds parts of many rows, and is unpacked whole.
constexpr std::size_t kChunkCacheBytes = std::size_t{128} << 20;
constexpr std::size_t kChunkCacheSlots = 20011;

using hdf5::Id;
using hdf5::last_error;

hid_t open_file(const char* path) {
  const Id access(H5Pcreate, H5P_FILE_ACCESS);
  H5Pset_file_locking(*access, false, true);
  H5Pset_cache(*access, 0, kChunkCacheSlots, kChunkCacheBytes, 1);
  H5Pset_sieve_buf_size(*access, 0);  // The sieve buffer would read 64 KB for each row.
  const hid_t file = H5Fopen(path, H5F_ACC_RDONLY, *access);
  if (file < 0) fail("it is not a complete HDF5 file: {}", last_error());
  return file;
}

std::vector<std::string> names_in(hid_t file) {
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5L_info_t*, void* list) {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  H5Literate(file, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names);
  return names;
}

struct Dataset {
  Dataset(hid_t file, const std::string& name)
      : name(name), id(H5Dopen2, file, name.c_str(), H5P_DEFAULT) {
    if (*id < 0) {
      fail("it has no dataset \"{}\"; name each top after one of: {}", name,
           printable(join_first(names_in(file), ", ")));
    }
    // h5py stores booleans as an enum, which the library converts too.
    const H5T_class_t kind = H5Tget_class(*Id(H5Dget_type, *id));
    if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM) {
      fail("its dataset \"{}\" does not hold numbers", name);
    }
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    const int axes = H5Sget_simple_extent_dims(*Id(H5Dget_space, *id), sizes.data(), nullptr);
    if (axes < 1)
      fail("its dataset \"{}\" has no axes; the first axis must count the samples", name);
    shape.assign(sizes.begin(), sizes.begin() + axes);
    check_shape({shape.begin() + 1, shape.end()});
    check_filters();
  }

  void check_filters() const {
    const Id settings(H5Dget_create_plist, *id);
    for (int i = 0; i < H5Pget_nfilters(*settings); ++i) {
      std::array<char, 64> label{};
      const H5Z_filter_t filter = H5Pget_filter2(*settings, i, nullptr, nullptr, nullptr,
                                                 label.size() - 1, label.data(), nullptr);
      if (H5Zfilter_avail(filter) > 0) continue;
      fail(
          "its dataset \"{}\" is compressed with \"{}\", which this HDF5 library lacks; write it "
          "again uncompressed or with gzip",
          name, printable(label.data()));
    }
  }

  std::string name;
  Id id;
  Shape shape;
};

}  // namespace

std::mutex& hdf5_turn() {
  static std::mutex turn;
  return turn;
}

struct Hdf5File::Handles {
  explicit Handles(const Path& path) : bytes(path), file(open_file, path.c_str()) {}

  const Descriptor bytes;
  const std::size_t size = bytes.size();
  Id file;
  std::deque<Dataset> datasets;
};

Hdf5File::Hdf5File(const Path& path, const std::vector<std::string>& datasets)
    : handles_(std::make_unique<Handles>(path)) {
  for (const std::string& name : datasets) handles_->datasets.emplace_back(*handles_->file, name);
}

Hdf5File::~Hdf5File() = default;

const Shape& Hdf5File::shape(std::size_t dataset) const {
  return handles_->datasets[dataset].shape;
}

void Hdf5File::read_row(std::size_t dataset, Index row, std::vector<float>& values) const {
  const Dataset& from = handles_->datasets[dataset];
  std::vector<hsize_t> start(from.shape.size());
  std::vector<hsize_t> sizes(from.shape.begin(), from.shape.end());
  start[0] = row;
  sizes[0] = 1;
  const Id stored(H5Dget_space, *from.id);
  const Id wanted(H5Screate_simple, static_cast<int>(sizes.size()), sizes.data(), nullptr);
  const std::size_t before = values.size();
  values.resize(before + element_count(from.shape, 1, from.shape.size()));
  const bool is_read =
      H5Sselect_hyperslab(*stored, H5S_SELECT_SET, start.data(), nullptr, sizes.data(), nullptr) >=
          0 &&
      H5Dread(*from.id, H5T_NATIVE_FLOAT, *wanted, *stored, H5P_DEFAULT, &values[before]) >= 0;
  // The library returns zeros for data beyond the end of the file.
  if (handles_->bytes.size() < handles_->size) fail<DataError>("the file has been truncated");
  if (!is_read)
    fail("its dataset \"{}\" cannot be read ({}); write it again", from.name, last_error());
  if (!all_finite(std::span(values).subspan(before)))
    fail<DataError>("its dataset \"{}\" has a value that is not finite", from.name);
}

}  // namespace learner::caffe
