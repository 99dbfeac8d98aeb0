#pragma once

#include "graph/graph.hpp"

namespace learner::ops {

// Values that each pass of a net leaves for its next. They start as zeros, and no gradient goes
// back through them.
class Carried {
 public:
  Carried(Graph& graph, Shape shape);

  // What the pass before left.
  TensorId received() const { return received_; }
  void pass_on(TensorId values) const;

 private:
  Graph& graph_;
  Address address_;
  TensorId received_;
};

}  // namespace learner::ops
