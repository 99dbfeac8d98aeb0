#pragma once

#include "graph/graph.hpp"
#include "ops/product_types.hpp"

namespace learner::ops {

// The product of two matrices, either of which may be stored transposed.
TensorId matmul(Graph& graph, TensorId a, bool a_transposed, TensorId b, bool b_transposed);

// A library op: (rows x depth) times (depth x columns), all row-major.
struct MatMul : Op {
  struct Form {
    Index rows, columns, depth;
    bool a_transposed, b_transposed;
    ProductTypes types = {};

    Index a_stride() const { return a_transposed ? rows : depth; }
    Index b_stride() const { return b_transposed ? depth : columns; }
  };

  explicit MatMul(const Form& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  Form form;
};

}  // namespace learner::ops
