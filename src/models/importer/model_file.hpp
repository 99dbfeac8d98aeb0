#pragma once

#include <map>
#include <memory>
#include <vector>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/shape.hpp"
#include "onnx.pb.h"

namespace learner::models::importer {

using namespace ::onnx;  // The messages of its schema.

// The values of a tensor that does not depend on the model's inputs. A double holds every float,
// and every integer that is the size of an axis.
using Numbers = std::vector<double>;

// The file is damaged or beyond the limits, so there is no point in looking at more of it.
class Refusal : public Error {
 public:
  using Error::Error;
};

// An ONNX file, with the files of external data beside it.
class ModelFile {
 public:
  explicit ModelFile(const Path& path);

  const ModelProto& proto() const { return proto_; }
  // The version of the standard operators.
  Index opset() const { return opset_; }

  // Checks the shape against the limits. An axis may be empty.
  static Shape shape_of(const TensorProto& tensor);
  Numbers read(const TensorProto& tensor);

  // Call before making that many values. A small file must not ask for a large computation.
  void spend(Index count);

 private:
  std::string external_bytes(const TensorProto& tensor, std::size_t count);
  void earn(std::size_t file_bytes);

  Path path_;
  ModelProto proto_;
  Index opset_ = 0;
  std::map<Path, Descriptor> external_;
  Index most_at_once_ = Index{1} << 24;
  Index budget_ = Index{1} << 26;
};

bool is_floating(Index data_type);

// Like check_shape, but an axis may be empty.
void check_tensor_shape(const Shape& shape);

}  // namespace learner::models::importer
