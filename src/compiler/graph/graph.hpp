#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/random.hpp"
#include "compiler/graph/op.hpp"
#include "compiler/graph/tensor.hpp"

namespace learner::compiler {

// An index into ParameterTable::parameters.
using ParameterId = std::size_t;

// A blob that outlives a step: a weight, a bias or a running statistic.
struct Parameter {
  std::string name;  // "conv1[0]", after the layer that owns it.
  Shape shape;
  Layout layout = Layout::plain;
  float rate_multiplier = 1;
  float decay_multiplier = 1;
  // Starting values, in Caffe's order.
  std::function<std::vector<float>(const Random&)> fill = {};
};

// The parameters of all the nets of a job, in the order of their first use.
struct ParameterTable {
  std::vector<Parameter> parameters;
};

// The layer that a node belongs to, for `time`, `plan` and messages.
struct NodeLabel {
  std::string layer;
  bool backward = false;
  bool is_repeat = false;  // A forward op that activation checkpointing recomputes.
};

struct Node {
  std::shared_ptr<const Op> op;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  NodeLabel label;
  StreamId stream = StreamId::compute;

  template <class Kind>
  const Kind* as() const {
    return dynamic_cast<const Kind*>(op.get());
  }
};

// Nodes in an order in which they can run. Each arena tensor is written by exactly one of them,
// except for columns of it that are tensors of their own.
class Graph {
 public:
  struct ParameterUse {
    ParameterId parameter;
    TensorId tensor;
  };
  // Each training pass does parameter = keep * parameter + value.
  struct RunningSum {
    ParameterId parameter;
    TensorId value;
    float keep;
  };
  // A blob that is shown to the user, in plain layout.
  struct Output {
    std::string name;
    TensorId tensor;
    float loss_weight;
    bool is_recorded = false;  // Each rank's values are gathered, and their mean is not logged.
  };
  // A blob for which debug_info logs the mean absolute value, or that of its gradient.
  struct Probe {
    enum class Kind { bottom, parameter, top };
    Kind kind;
    std::string layer, blob;
    TensorId tensor;
  };
  // Floats in the derived region that each pass stores for the next one, with a row for each
  // stream.
  struct RecurrentState {
    bool operator==(const RecurrentState&) const = default;

    std::size_t offset;
    Index count;
  };
  // A kernel's check of the user's data.
  struct Check {
    TensorId fault;  // Holds a Fault.
    TensorId checked;
    std::string subject;  // The message is the subject, the value and the complaint.
    std::string complaint;
  };

  Graph();

  // References stay valid while tensors are added.
  const Tensor& operator[](TensorId id) const { return tensors.at(slot(id)); }
  Tensor& operator[](TensorId id) { return tensors.at(slot(id)); }

  TensorId add_tensor(Shape shape, Layout layout = Layout::plain,
                      ElementType type = ElementType::f32);
  // A new arena tensor of the same shape, layout and type.
  TensorId add_like(TensorId model);
  // A tensor that the caller fills for each pass.
  TensorId add_input(Shape shape, Layout layout = Layout::plain,
                     ElementType type = ElementType::f32);
  // Like add_input, for a tensor whose first axis counts samples.
  TensorId add_batch_input(Shape shape, Layout layout = Layout::plain,
                           ElementType type = ElementType::f32);

  TensorId add_constant(Shape shape, std::span<const float> values);
  // A constant list of structs, which only its kernel can read.
  template <class Entry>
  TensorId add_table(const std::vector<Entry>& entries) {
    static_assert(sizeof(Entry) % sizeof(float) == 0);
    const std::span<const std::byte> bytes = std::as_bytes(std::span(entries));
    return add_constant_bytes({static_cast<Index>(bytes.size() / sizeof(float))}, bytes);
  }
  // `count` values at a fixed place outside the arena.
  TensorId add_range(Address address, Index count, ElementType type = ElementType::f32);
  // A part of a tensor that is outside the arena.
  TensorId add_part(TensorId whole, Index first, Index count);
  // `count` floats in a new place in the exchange region. No other tensor reuses that place, so
  // compute never waits for a collective to be done with it.
  TensorId add_exchanged(Index count);
  // A new place in the derived region.
  Address reserve_derived(std::size_t bytes);

  // The outputs inherit the sample layout of the first input that keeps its samples apart, if their
  // first axes can hold it. An op that rearranges its values corrects that afterwards.
  template <class Kind>
  void emit(Kind op, std::vector<TensorId> inputs, std::vector<TensorId> outputs,
            StreamId stream = StreamId::compute) {
    add_node({std::make_shared<const Kind>(std::move(op)), std::move(inputs), std::move(outputs),
              label, stream});
  }

  // Emits an op whose one output is like its first input, and returns that output.
  template <class Kind>
  TensorId apply(Kind op, std::vector<TensorId> inputs) {
    const TensorId output = add_like(inputs.front());
    emit(std::move(op), std::move(inputs), {output});
    return output;
  }

  // For each tensor, the number of times that a node reads it or the graph outputs it.
  std::vector<int> use_counts() const;
  // For each tensor, the tensor that owns its memory: itself, unless it is a view.
  std::vector<TensorId> view_roots() const;
  // Like view_roots, but a tensor that is columns of a wider one also maps to that one.
  std::vector<TensorId> owners() const;

  std::deque<Tensor> tensors;
  std::vector<Node> nodes;
  NodeLabel label;  // Given to the nodes that are emitted next.

  Index batch = 1;  // The number of samples in a pass.
  std::size_t input_bytes = 0;
  std::size_t exchange_bytes = 0;
  std::size_t derived_bytes = 0;
  std::size_t host_bytes = 0;
  std::vector<std::byte> constants;
  TensorId pass_values = TensorId::none;
  TensorId error_flag = TensorId::none;  // One float, which a failed Check sets.
  TensorId objective = TensorId::none;   // The weighted sum of the losses, if there are any.
  TensorId loss_scale = TensorId::none;  // The factor in all gradients, if they are scaled.
  std::vector<ParameterUse> parameters;
  std::vector<RunningSum> running_sums;
  std::vector<RecurrentState> recurrent_state;
  std::vector<Output> outputs;
  std::vector<TensorId>
      differentiated;         // Their gradients become recorded outputs, after all others.
  std::vector<Probe> probes;  // Ordered by layer, and within a layer by kind.
  std::vector<Check> checks;
  std::set<std::string> fp32_layers;  // Mixed precision leaves their operands in fp32.

 private:
  void add_node(Node node);
  TensorId add_constant_bytes(Shape shape, std::span<const std::byte> values);
};

// The view of its node that an op's gradient rule gets. A gradient has its tensor's shape and
// layout.
class Backward {
 public:
  Backward(Graph& graph, const Node& node) : graph(graph), node_(node) {}
  virtual ~Backward() = default;

  TensorId input(std::size_t index) const { return node_.inputs.at(index); }
  TensorId output(std::size_t index) const { return node_.outputs.at(index); }

  // The gradient of an output, or none if the objective does not depend on it.
  virtual TensorId gradient(std::size_t output) const = 0;
  // Whether anything needs the gradient of an input.
  virtual bool wants(std::size_t input) const = 0;
  // Accumulates into the gradient of an input. A gradient that nothing needs is dropped, and its
  // ops are pruned.
  virtual void contribute(std::size_t input, TensorId gradient) = 0;

  Graph& graph;

 private:
  const Node& node_;
};

}  // namespace learner::compiler
