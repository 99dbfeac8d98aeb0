#include <array>

#include "base/error.hpp"
#include "caffe/format/hdf5.hpp"
#include "caffe/format/hdf5_library.hpp"

namespace learner::caffe {
namespace {

using hdf5::Id;

template <class Status>
Status checked(Status status, const std::string& path) {
  if (status < 0) fail("HDF5 failed on \"{}\": {}", printable(path), hdf5::last_error());
  return status;
}

// The library first looks for the name on the disk, and nothing can lie under /dev/null.
hid_t open_in_memory(std::string_view bytes) {
  constexpr const char* kName = "/dev/null/image";
  constexpr std::size_t kGrowthBytes = std::size_t{16} << 20;
  const Id access(H5Pcreate, H5P_FILE_ACCESS);
  H5Pset_fapl_core(*access, kGrowthBytes, false);
  if (bytes.empty()) return checked(H5Fcreate(kName, H5F_ACC_TRUNC, H5P_DEFAULT, *access), "/");
  H5Pset_file_image(*access, const_cast<char*>(bytes.data()), bytes.size());
  const hid_t file = H5Fopen(kName, H5F_ACC_RDONLY, *access);
  if (file < 0) fail("it is not a complete HDF5 file: {}", hdf5::last_error());
  return file;
}

void add(hid_t file, const std::string& path, hid_t type, const Shape& shape, const void* values) {
  const std::vector<hsize_t> sizes(shape.begin(), shape.end());
  const Id space(H5Screate_simple, static_cast<int>(sizes.size()), sizes.data(), nullptr);
  const Id links(H5Pcreate, H5P_LINK_CREATE);
  H5Pset_create_intermediate_group(*links, 1);
  // Without timestamps, equal content gives equal bytes.
  const Id settings(H5Pcreate, H5P_DATASET_CREATE);
  H5Pset_obj_track_times(*settings, false);
  const Id dataset(H5Dcreate2, file, path.c_str(), type, *space, *links, *settings, H5P_DEFAULT);
  checked(H5Dwrite(checked(*dataset, path), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values), path);
}

struct StoredArray {
  StoredArray(hid_t file, const std::string& path)
      : path(path), id(H5Dopen2, file, path.c_str(), H5P_DEFAULT) {
    std::array<hsize_t, H5S_MAX_RANK> sizes{};
    const Id space(H5Dget_space, checked(*id, path));
    const int axes = checked(H5Sget_simple_extent_dims(*space, sizes.data(), nullptr), path);
    shape.assign(sizes.begin(), sizes.begin() + axes);
    check_shape(shape);
  }

  template <class Values>
  Values read(hid_t type) const {
    const std::size_t bytes = element_count(shape) * H5Tget_size(type);
    if (bytes > kMaxFileBytes) fail("\"{}\" exceeds the limit of 2 GiB", printable(path));
    Values values;
    values.resize(bytes / sizeof(values[0]));
    checked(H5Dread(*id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()), path);
    return values;
  }

  std::string path;
  Id id;
  Shape shape;
};

}  // namespace

bool is_hdf5(std::string_view bytes) { return bytes.starts_with("\x89HDF\r\n\x1a\n"); }

struct Hdf5Image::Handles {
  explicit Handles(std::string_view bytes) : file(open_in_memory, bytes) {}

  std::lock_guard<std::mutex> turn{hdf5_turn()};
  Id file;
};

Hdf5Image::Hdf5Image() : Hdf5Image(std::string_view()) {}
Hdf5Image::Hdf5Image(std::string_view bytes) : handles_(std::make_unique<Handles>(bytes)) {}
Hdf5Image::~Hdf5Image() = default;

void Hdf5Image::add_group(const std::string& path) {
  const Id group(H5Gcreate2, *handles_->file, path.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  checked(*group, path);
}

void Hdf5Image::add_floats(const std::string& path, const Shape& shape,
                           std::span<const float> values) {
  add(*handles_->file, path, H5T_NATIVE_FLOAT, shape, values.data());
}

void Hdf5Image::add_integer(const std::string& path, int value) {
  add(*handles_->file, path, H5T_NATIVE_INT, {1}, &value);
}

void Hdf5Image::add_text(const std::string& path, const std::string& text) {
  const Id type(H5Tcopy, H5T_C_S1);
  H5Tset_size(*type, text.size() + 1);
  add(*handles_->file, path, *type, {}, text.c_str());
}

void Hdf5Image::add_bytes(const std::string& path, std::string_view bytes) {
  add(*handles_->file, path, H5T_NATIVE_UINT8, {std::ssize(bytes)}, bytes.data());
}

std::string Hdf5Image::file() const {
  checked(H5Fflush(*handles_->file, H5F_SCOPE_LOCAL), "/");
  std::string bytes(checked(H5Fget_file_image(*handles_->file, nullptr, 0), "/"), '\0');
  checked(H5Fget_file_image(*handles_->file, bytes.data(), bytes.size()), "/");
  return bytes;
}

bool Hdf5Image::has(const std::string& name) const {
  return H5Lexists(*handles_->file, name.c_str(), H5P_DEFAULT) > 0;
}

std::vector<std::string> Hdf5Image::datasets(const std::string& group) const {
  std::vector<std::string> paths;
  const auto note = [](hid_t start, const char* path, const H5L_info_t* link, void* list) {
    // Another kind of link could lead to another file.
    if (link->type == H5L_TYPE_HARD && *Id(H5Dopen2, start, path, H5P_DEFAULT) >= 0)
      static_cast<std::vector<std::string>*>(list)->emplace_back(path);
    return 0;
  };
  const Id start(H5Gopen2, *handles_->file, group.c_str(), H5P_DEFAULT);
  checked(H5Lvisit(checked(*start, group), H5_INDEX_NAME, H5_ITER_INC, note, &paths), group);
  return paths;
}

Blob Hdf5Image::floats(const std::string& path) const {
  const StoredArray dataset(*handles_->file, path);
  return {dataset.shape, dataset.read<std::vector<float>>(H5T_NATIVE_FLOAT)};
}

int Hdf5Image::integer(const std::string& path) const {
  return StoredArray(*handles_->file, path).read<std::vector<int>>(H5T_NATIVE_INT).front();
}

std::string Hdf5Image::text(const std::string& path) const {
  const StoredArray dataset(*handles_->file, path);
  const Id type(H5Dget_type, *dataset.id);
  if (H5Tget_class(*type) != H5T_STRING || H5Tis_variable_str(*type) != 0)
    fail("\"{}\" is not a fixed-length string", path);
  const auto padded = dataset.read<std::string>(*type);
  return padded.substr(0, padded.find('\0'));
}

std::string Hdf5Image::bytes(const std::string& path) const {
  return StoredArray(*handles_->file, path).read<std::string>(H5T_NATIVE_UINT8);
}

}  // namespace learner::caffe
