#include "models/importer/model_file.hpp"

#include <cstring>

#include "base/error.hpp"
#include "base/half.hpp"
#include "base/text.hpp"
#include "caffe/format/prototxt.hpp"

namespace learner::models::importer {
namespace {

namespace fs = std::filesystem;

template <class Stored>
double number_at(const char* bytes) {
  Stored stored{};
  std::memcpy(&stored, bytes, sizeof(Stored));
  if constexpr (std::is_class_v<Stored>) {
    return static_cast<float>(stored);
  } else {
    return static_cast<double>(stored);
  }
}

struct ElementType {
  std::size_t bytes;
  double (*read)(const char*);
};

template <class Stored>
constexpr ElementType kElementOf{sizeof(Stored), number_at<Stored>};

ElementType element_type(int data_type) {
  static const std::map<int, ElementType> types{{TensorProto::FLOAT, kElementOf<float>},
                                                {TensorProto::DOUBLE, kElementOf<double>},
                                                {TensorProto::FLOAT16, kElementOf<Half>},
                                                {TensorProto::BFLOAT16, kElementOf<BrainHalf>},
                                                {TensorProto::INT64, kElementOf<std::int64_t>},
                                                {TensorProto::INT32, kElementOf<std::int32_t>},
                                                {TensorProto::INT16, kElementOf<std::int16_t>},
                                                {TensorProto::INT8, kElementOf<std::int8_t>},
                                                {TensorProto::UINT8, kElementOf<std::uint8_t>},
                                                {TensorProto::BOOL, kElementOf<std::uint8_t>}};
  const auto found = types.find(data_type);
  if (found == types.end()) fail("its data type {} is not supported", data_type);
  return found->second;
}

// Without raw bytes, the values are in the list for their type. Small types share that of int32.
Numbers listed_values(const TensorProto& tensor, const ElementType& type) {
  Numbers values(tensor.float_data().begin(), tensor.float_data().end());
  values.insert(values.end(), tensor.double_data().begin(), tensor.double_data().end());
  for (const Index value : tensor.int64_data()) values.push_back(static_cast<double>(value));
  for (const std::int32_t& value : tensor.int32_data()) {
    if (type.bytes <= sizeof(value))
      values.push_back(type.read(reinterpret_cast<const char*>(&value)));
  }
  return values;
}

// Links are followed, because a hub's cache links each file into one folder. The data must then be
// where the model really is.
Path confined(const Path& model, const std::string& location) {
  const Path relative = Path(location).lexically_normal();
  if (!location.empty() && relative.is_relative() && *relative.begin() != ".." &&
      location.find('\0') == std::string::npos) {
    std::error_code error;
    Path real = fs::canonical(folder_of(model) / relative, error);
    if (error || !fs::is_regular_file(real))
      fail("its data is in \"{}\", which is missing; keep that file beside the model",
           printable(location));
    for (const Path& folder :
         {fs::canonical(folder_of(model)), fs::canonical(model).parent_path()}) {
      if (*real.lexically_relative(folder).begin() != "..") return real;
    }
  }
  fail("its external data \"{}\" is outside the model's folder", printable(location));
}

}  // namespace

bool is_floating(Index data_type) {
  return data_type == TensorProto::FLOAT || data_type == TensorProto::DOUBLE ||
         data_type == TensorProto::FLOAT16 || data_type == TensorProto::BFLOAT16;
}

void check_tensor_shape(const Shape& shape) {
  Shape filled = shape;
  std::ranges::replace(filled, 0, 1);
  check_shape(filled);
}

ModelFile::ModelFile(const Path& path) : path_(path) {
  const std::string bytes = read_file(path);
  if (!proto_.ParseFromString(bytes) || !proto_.has_graph() || proto_.graph().output().empty()) {
    caffe::refuse_other_kind(bytes, path, {}, "an ONNX model");
    fail("{} is not an ONNX model, or was cut short", path.string());
  }
  earn(bytes.size());
  for (const OperatorSetIdProto& set : proto_.opset_import()) {
    if (set.domain().empty() || set.domain() == "ai.onnx") opset_ = set.version();
  }
  constexpr Index kOldest = 7;
  if (opset_ < kOldest)
    fail("{} has opset {}, but the oldest that is supported is {}; it may have been cut short",
         path.string(), opset_, kOldest);
}

void ModelFile::earn(std::size_t file_bytes) {
  // Weight standardisation makes some dozens of values from each weight.
  constexpr Index kValuesForEachByte = 32;
  most_at_once_ += static_cast<Index>(file_bytes);
  budget_ += kValuesForEachByte * static_cast<Index>(file_bytes);
}

void ModelFile::spend(Index count) {
  if (count > std::min(budget_, most_at_once_))
    fail<Refusal>("its constants would grow to far more values than the file holds");
  budget_ -= count;
}

Shape ModelFile::shape_of(const TensorProto& tensor) {
  Shape shape(tensor.dims().begin(), tensor.dims().end());
  check_tensor_shape(shape);
  return shape;
}

std::string ModelFile::external_bytes(const TensorProto& tensor, std::size_t count) {
  std::map<std::string, std::string> where{{"offset", "0"}, {"length", std::to_string(count)}};
  for (const StringStringEntryProto& entry : tensor.external_data())
    where[entry.key()] = entry.value();
  const Path path = confined(path_, where["location"]);
  const auto [entry, is_new] = external_.try_emplace(path, path);
  const std::size_t size = entry->second.size();
  if (is_new) earn(size);
  const auto offset = static_cast<std::size_t>(parse_integer(where["offset"]).value_or(-1));
  if (parse_integer(where["length"]) != static_cast<Index>(count))
    fail("its length does not fit its shape");
  if (offset > size || count > size - offset)
    fail("its data ends after {} does, so that file was cut short", printable(where["location"]));
  return entry->second.read(offset, count);
}

Numbers ModelFile::read(const TensorProto& tensor) {
  try {
    const ElementType type = element_type(tensor.data_type());
    const auto count = static_cast<std::size_t>(element_count(shape_of(tensor)));
    const bool is_external = tensor.data_location() == TensorProto::EXTERNAL;
    const std::string external = is_external ? external_bytes(tensor, count * type.bytes) : "";
    const std::string& raw = is_external ? external : tensor.raw_data();
    Numbers values = listed_values(tensor, type);
    if (values.size() * type.bytes + raw.size() != count * type.bytes ||
        (!values.empty() && !raw.empty()))
      fail("its values do not fit its shape of {}", to_string(shape_of(tensor)));
    spend(static_cast<Index>(count));
    values.reserve(count);
    for (std::size_t at = 0; at < raw.size(); at += type.bytes)
      values.push_back(type.read(&raw[at]));
    return values;
  } catch (const Error& error) {
    fail<Refusal>("the tensor \"{}\": {}", printable(tensor.name()), error.what());
  }
}

}  // namespace learner::models::importer
