#pragma once

#include "cpu/winograd_transforms.hpp"
#include "ops/convolution.hpp"

namespace learner::cpu {

// A 3x3 or 5x5 convolution with a quarter or a third of the multiplications, as 36 matrix products
// over transformed tiles. It rounds about ten times as much as a direct one.
class WinogradConvolution {
 public:
  // 2-D, with such a kernel, no stride or dilation, and channels in whole sets of lanes.
  static bool can_run(const ops::Convolution::Form& form);
  // Whether the products that it saves outweigh its transforms.
  static bool pays_off(const ops::Convolution::Form& form);

  explicit WinogradConvolution(ops::Convolution::Form form);

  std::size_t scratch_bytes() const;
  void run(const ops::Convolution::Operands& operands, std::byte* scratch) const;

 private:
  // A matrix with a row for each tile or filter, and in it a run of channels for each point.
  struct Points {
    float* row(Index index) const { return values + index * stride; }
    float* at(Index point, Index channel) const { return values + point * channels + channel; }

    float* values;
    Index channels, stride;
  };

  winograd::Patch filter_patch(float* w, Index filter) const;
  winograd::Patch tile_patch(float* values, const Shape& shape, Index tile, bool is_padded) const;
  void multiply_points(const Points& x, const Points& w, const Points& y, Index tiles,
                       bool adds) const;

  ops::Convolution::Form form_;
  Index kernel_, tile_side_;
  Index tile_rows_, tile_columns_;  // Over the image that is computed, or else over y.
  Index tiles_, chunks_;
};

}  // namespace learner::cpu
