#pragma once

#include "graph/graph.hpp"

namespace learner {

// What an op's gradient rule sees of its node. A gradient has its tensor's shape and layout.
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
  // Adds to the gradient of an input. What nothing wants is dropped, and its ops are pruned.
  virtual void contribute(std::size_t input, TensorId gradient) = 0;

  Graph& graph;

 private:
  const Node& node_;
};

}  // namespace learner
