#pragma once

#include <optional>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/matmul.hpp"
#include "backend/cpu/winograd_transforms.hpp"

namespace learner::backend::cpu {

// A 3x3 or 5x5 convolution with a quarter or a sixth of the multiplications, as one matrix product
// for each point of the transformed tiles. It rounds about ten times as much as a direct one.
// In 3-D each plane is transformed by itself, and the planes under a filter join the product's
// depth.
class WinogradConvolution {
 public:
  // 2-D or 3-D, with such a kernel on its last two axes, and no stride or dilation.
  static bool can_run(const ops::Convolution::Params& params);
  // Whether the products that it saves outweigh its transforms.
  static bool pays_off(const ops::Convolution::Params& params);

  WinogradConvolution(ops::Convolution::Params params, int threads,
                      InstructionSet instructions = best_instruction_set());

  Index scratch_floats() const {
    return points_ * groups_ * (filter_copies() * w_floats_ + teams_ * (x_floats_ + y_floats_));
  }
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  // For each group and point, a matrix.
  struct Points {
    float* values;
    Index matrix_floats;
  };

  // The threads that work together on a range of the tiles: one alone, or else all of them.
  struct Team {
    Points w, x, y;
    Index first_tile, tiles;
  };

  Index filter_copies() const {
    return params_.direction == ops::Convolution::Direction::weights ? teams_ : 1;
  }
  Team team(float* scratch, Index number) const;
  template <class Body>
  void share(Index count, const Body& body) const;
  float* matrix(const Points& points, Index group, Index point) const;
  winograd::Patch points_at(const Points& points, Index group, Index offset) const;
  winograd::Patch tile_patch(float* values, const Shape& shape, Index tile,
                             std::optional<Index> layer = {}) const;

  void transform_filters(float* w, const Points& to) const;
  void clear_blanks(const FloatOperands& operands, Index group, Index tile) const;
  void convolve(const FloatOperands& operands, const Team& team) const;
  void sum_filter_points(const FloatOperands& operands, const Team& team) const;
  void finish_filter_gradient(float* dw, float* scratch) const;

  ops::Convolution::Params params_;  // Always of three axes.
  const TileKernel* tiles_kernel_;
  winograd::RunTransform transform_;
  Index kernel_, side_, points_;
  Index groups_, channels_, filters_;        // The last two are of one group.
  Index layers_;                             // A filter's planes.
  Index x_width_, y_width_;                  // The values of a row of the transformed tiles.
  Index planes_, tile_rows_, tile_columns_;  // Over the image that is computed, or else over y.
  Index tiles_, teams_;
  Index chunks_;                          // Of each team.
  Index w_floats_, x_floats_, y_floats_;  // Of one matrix.
};

}  // namespace learner::backend::cpu
