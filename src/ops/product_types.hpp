#pragma once

#include "graph/tensor.hpp"

namespace learner::ops {

// Of a convolution or a matrix product, whose sums are always in fp32.
struct ProductTypes {
  bool operator==(const ProductTypes&) const = default;

  ElementType factors = ElementType::f32;
  ElementType result = ElementType::f32;  // bf16 only if the factors are.
};

}  // namespace learner::ops
