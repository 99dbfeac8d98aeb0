#pragma once

#include "compiler/graph/graph.hpp"

namespace learner::compiler::ops {

// A call of code that only the host can run, such as a Python layer. It has no kernel: the plan
// stops, and the executor hands the operands to its owner. They are floats in the plain layout.
//
// Forward, it reads the layer's bottoms and then its parameters, and writes its tops. Backward, it
// reads the gradients of the tops and then the loss scale, and writes the gradients of the forward
// inputs. Backward operands that no one gives or needs are absent.
struct HostCall : Op {
  struct Params {
    std::size_t layer;
    std::vector<Shape> inputs, outputs;  // Of the forward call.
    std::size_t forced_gradients = 0;    // As in OpTraits.
    bool is_backward = false;
  };

  explicit HostCall(Params params) : params(std::move(params)) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  Params params;
};

// Returns the outputs, which have those shapes.
std::vector<TensorId> call_host(Graph& graph, std::size_t layer, std::vector<TensorId> inputs,
                                const std::vector<Shape>& shapes, std::size_t forced_gradients);

}  // namespace learner::compiler::ops
