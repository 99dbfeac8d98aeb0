#pragma once

#include <compare>

#include "compiler/graph/graph.hpp"
#include "compiler/graph/tensor.hpp"

namespace learner::compiler::ops {

// The element types of a convolution or a matmul. Sums are always in fp32.
struct GemmTypes {
  bool operator==(const GemmTypes&) const = default;

  ElementType operands = ElementType::f32;
  ElementType result = ElementType::f32;  // Narrow only if the operands are.
};

// Multiplies two matrices, either of which may be stored transposed. Tensors of more than two axes
// are stacks of matrices, and their stacks must have the same shape.
TensorId matmul(Graph& graph, TensorId a, bool a_transposed, TensorId b, bool b_transposed);

// A library op: (rows x depth) times (depth x columns), all row-major, for each of the
// matrices.
struct MatMul : Op {
  struct Params {
    Index rows, columns, depth;
    bool a_transposed, b_transposed;
    GemmTypes types = {};
    Index matrices = 1;

    Index a_stride() const { return a_transposed ? rows : depth; }
    Index b_stride() const { return b_transposed ? depth : columns; }
  };

  explicit MatMul(const Params& params) : params(params) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  Params params;
};

// One value for each spatial axis.
struct ConvolutionWindow {
  Shape stride, pad, dilation;
  Index groups = 1;

  bool operator==(const ConvolutionWindow&) const = default;
};

// x is (N, C, spatial...) and the weights are (K, C / groups, kernel...). There is no bias.
TensorId convolution(Graph& graph, TensorId x, TensorId weights, const ConvolutionWindow& window);

// The transpose of a convolution: the weights are (C, K / groups, kernel...).
TensorId deconvolution(Graph& graph, TensorId x, TensorId weights, const ConvolutionWindow& window);

// A library op, on channels-last tensors. Of x, w and y, it reads two and writes the third.
// Fusion may give a forward one a bias as a third input, and a ReLU after that.
struct Convolution : Op {
  enum class Direction {
    forward,  // x, w -> y
    data,     // dy, w -> dx
    weights,  // x, dy -> dw
  };

  struct Params {
    Direction direction;
    Shape x, w, y;
    ConvolutionWindow window;
    GemmTypes types = {};
    bool adds_bias = false;
    bool rectifies = false;
    bool has_packed_filters = false;  // If so, w is the result of a PackFilters.
    bool is_deconvolution = false;

    // Whether it is its layer's forward pass, and not a gradient.
    bool makes_activations() const {
      return direction == (is_deconvolution ? Direction::data : Direction::forward);
    }

    ElementType x_type() const {
      return direction == Direction::data ? types.result : types.operands;
    }
    ElementType w_type() const {
      return direction == Direction::weights ? types.result : types.operands;
    }
    ElementType y_type() const {
      return direction == Direction::forward ? types.result : types.operands;
    }

    bool operator==(const Params&) const = default;
  };

  // The addresses of x, w and y or their gradients, whatever the direction.
  struct Operands {
    void *x, *w, *y;
    void* bias = nullptr;
  };

  explicit Convolution(Params params) : params(std::move(params)) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;
  Operands operands(const Arguments& arguments) const;

  Params params;
};

// A library op. It puts a convolution's filters into the form that its kernel reads, which only the
// device knows.
struct PackFilters : Op {
  explicit PackFilters(Convolution::Params params) : params(std::move(params)) {}
  OpTraits traits() const override;

  Convolution::Params params;
};

// For messages: "the forward convolution of 64x3x227x227 with 96x3x11x11 weights".
std::string describe(const Convolution::Params& params);

}  // namespace learner::compiler::ops
