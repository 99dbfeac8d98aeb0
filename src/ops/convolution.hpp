#pragma once

#include <compare>

#include "graph/graph.hpp"
#include "ops/product_types.hpp"

namespace learner::ops {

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

  struct Form {
    Direction direction;
    Shape x, w, y;
    ConvolutionWindow window;
    ProductTypes types = {};
    bool adds_bias = false;
    bool rectifies = false;

    ElementType x_type() const {
      return direction == Direction::data ? types.result : types.factors;
    }
    ElementType w_type() const {
      return direction == Direction::weights ? types.result : types.factors;
    }
    ElementType y_type() const {
      return direction == Direction::forward ? types.result : types.factors;
    }

    bool operator==(const Form&) const = default;
  };

  // The addresses of x, w and y or their gradients, whatever the direction.
  struct Operands {
    void *x, *w, *y;
    void* bias = nullptr;
  };

  explicit Convolution(Form form) : form(std::move(form)) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;
  Operands operands(const Arguments& arguments) const;

  Form form;
};

// For messages: "the forward convolution of 64x3x227x227 with 96x3x11x11 weights".
std::string to_string(const Convolution::Form& form);

}  // namespace learner::ops
