#pragma once

#include <optional>

#include "caffe/layers/net_graph.hpp"
#include "models/onnx/draft.hpp"

namespace learner::onnx_writer {

// The ops that the net's outputs need. Throws for one that ONNX has no equivalent of.
Draft translate(const NetGraph& net);

// What a rule for an op sees. A tensor's value has its shape in Caffe's order, whatever its layout.
class Translator {
 public:
  explicit Translator(const NetGraph& net);

  const Value& value(TensorId tensor);
  void define(TensorId tensor, Value value) { values_[tensor] = std::move(value); }

  // For ops that know only the order in memory. `shape` is how the op sees it.
  Value stored(TensorId tensor, const Shape& shape);
  void define_stored(TensorId tensor, const Value& value, const Shape& shape);

  // A vector of channels, shaped to meet axis 1 of a tensor with that many axes.
  Value along_channels(TensorId vector, std::size_t axes);

  std::optional<ParameterId> parameter(TensorId tensor) const;
  const Node* producer(TensorId tensor) const;
  bool is_needed(TensorId tensor) const { return readers(tensor) > 0; }
  // Among the ops that are needed, and the outputs.
  int readers(TensorId tensor) const {
    return tensor == TensorId::none ? 0 : readers_[slot(tensor)];
  }

  const Graph& graph;
  Draft draft;

 private:
  std::map<TensorId, Value> values_;
  std::map<TensorId, const Node*> producers_;
  std::map<TensorId, ParameterId> parameters_;
  std::vector<int> readers_;
};

// Each of these has the rules for some kinds of op, and is false for the others.
bool translate_gemm(Translator& to, const Node& node);
bool translate_normalisation(Translator& to, const Node& node);
bool translate_pooling(Translator& to, const Node& node);
bool translate_formula(Translator& to, const Node& node);
bool translate_movement(Translator& to, const Node& node);

}  // namespace learner::onnx_writer
