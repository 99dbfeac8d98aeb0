#include "models/pretrained/safetensors.hpp"

#include <cstring>

#include "base/half.hpp"
#include "base/text.hpp"
#include "models/pretrained/json.hpp"

namespace learner::models {
namespace {

constexpr std::size_t kLengthBytes = 8;
// The format allows 100 MB, but a model's header takes about 100 bytes for each tensor.
constexpr std::size_t kMostHeaderBytes = std::size_t{16} << 20;

struct NumberType {
  std::size_t bytes;
  void (*append)(const std::string&, std::vector<float>&);
};

template <class Stored>
constexpr NumberType kTypeOf{sizeof(Stored), caffe::append_as_floats<Stored>};

const std::map<std::string, NumberType> kNumberTypes{{"F64", kTypeOf<double>},
                                                     {"F32", kTypeOf<float>},
                                                     {"F16", kTypeOf<Half>},
                                                     {"BF16", kTypeOf<BrainHalf>}};

Safetensors::Entry entry_of(const Json& json, std::size_t data_start, std::size_t data_bytes) {
  const Json& offsets = json.at("data_offsets");
  const auto is_count = [](const Json& value) { return value.is_number_unsigned(); };
  if (!offsets.is_array() || offsets.size() != 2 || !json.at("shape").is_array() ||
      !std::ranges::all_of(offsets, is_count) || !std::ranges::all_of(json.at("shape"), is_count))
    fail("its shape and its two offsets must be whole numbers");
  const auto first = offsets[0].get<std::size_t>();
  const auto end = offsets[1].get<std::size_t>();
  if (first > end) fail("its bytes end before they start");
  if (end > data_bytes) fail("its bytes end after the file does, so the file was cut short");
  Safetensors::Entry entry{json.at("dtype").get<std::string>(), json.at("shape").get<Shape>(),
                           data_start + first, end - first};
  if (const auto type = kNumberTypes.find(entry.type);
      type != kNumberTypes.end() && entry.bytes > 0) {
    check_shape(entry.shape);
    if (element_count(entry.shape) * type->second.bytes != entry.bytes)
      fail("it has {} bytes, which do not fit its shape of {}", entry.bytes,
           to_string(entry.shape));
  }
  return entry;
}

// Else a small file could claim far more values than it holds.
void check_apart(const std::map<std::string, Safetensors::Entry>& entries) {
  std::vector<std::pair<std::size_t, std::size_t>> extents;
  extents.reserve(entries.size());
  for (const auto& [name, entry] : entries)
    extents.emplace_back(entry.offset, entry.offset + entry.bytes);
  std::ranges::sort(extents);
  const auto overlap = [](const auto& a, const auto& b) { return a.second > b.first; };
  if (std::ranges::adjacent_find(extents, overlap) != extents.end())
    fail("two tensors have the same bytes");
}

}  // namespace

Safetensors::Safetensors(const Path& path) : file_(path) {
  const std::size_t size = file_.size();
  const std::string start = file_.read(0, std::min<std::size_t>(size, 1024));
  if (start.size() <= kLengthBytes || start[kLengthBytes] != '{') {
    if (start.starts_with("PK\3\4") || start.starts_with('\x80')) {
      fail(
          "{} is a PyTorch checkpoint, which is a pickle, and reading one can run its code; save "
          "its tensors with safetensors.torch.save_file instead",
          path.string());
    }
    if (start.starts_with("version https://git-lfs"))
      caffe::refuse_other_kind(start, path, {}, "a .safetensors file");
    fail("{} is not a .safetensors file", path.string());
  }
  with_context(path.string() + " is damaged", [&] {
    std::uint64_t length = 0;
    std::memcpy(&length, start.data(), kLengthBytes);
    if (length > size - kLengthBytes) fail("its header ends after the file does");
    if (length > kMostHeaderBytes)
      fail("its header is longer than {}", format_bytes(kMostHeaderBytes));
    const Json header =
        reading_json("its header", [&] { return Json::parse(file_.read(kLengthBytes, length)); });
    for (const auto& item : header.items()) {
      if (item.key() == "__metadata__") continue;
      entries_[item.key()] =
          reading_json(fmt::format("the tensor \"{}\"", printable(item.key())), [&] {
            return entry_of(item.value(), kLengthBytes + length, size - kLengthBytes - length);
          });
    }
    check_apart(entries_);
  });
}

caffe::Blob Safetensors::read(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const auto type = kNumberTypes.find(entry.type);
  if (type == kNumberTypes.end())
    fail("the tensor \"{}\" has the type {}, but weights must be F16, BF16, F32 or F64",
         printable(name), printable(entry.type));
  caffe::Blob blob{entry.shape, {}};
  type->second.append(file_.read(entry.offset, entry.bytes), blob.values);
  if (blob.values.empty() || !caffe::all_finite(blob.values))
    fail("the tensor \"{}\" is empty, or has values that are not finite", printable(name));
  return blob;
}

}  // namespace learner::models
