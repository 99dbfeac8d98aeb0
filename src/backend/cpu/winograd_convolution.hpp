#pragma once

#include <optional>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/matmul.hpp"
#include "backend/cpu/winograd_transforms.hpp"

namespace learner::backend::cpu {

// A 3x3 or 5x5 convolution with a quarter or a sixth of the multiplications, as one matmul for each
// point of the transformed tiles. Its rounding error is about ten times that of a direct
// convolution. In 3-D each plane is transformed by itself, and the planes under a filter add to the
// matmul's depth.
class WinogradConvolution {
 public:
  // Requires 2 or 3 spatial axes, a 3x3 or 5x5 kernel on the last two, and no stride or dilation.
  static bool can_run(const ops::Convolution::Params& params);
  // Whether the saved multiplications outweigh the cost of the transforms.
  static bool pays_off(const ops::Convolution::Params& params);

  WinogradConvolution(ops::Convolution::Params params, int threads,
                      InstructionSet instructions = best_instruction_set());

  Index scratch_floats() const {
    return points_ * groups_ * (filter_copies() * w_floats_ + teams_ * (x_floats_ + y_floats_));
  }
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  // One matrix for each group and point.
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

  ops::Convolution::Params params_;  // Always has three spatial axes.
  const TileKernel* tiles_kernel_;
  winograd::RunTransform transform_;
  Index kernel_, side_, points_;
  Index groups_, channels_, filters_;        // Channels and filters are per group.
  Index layers_;                             // The number of planes in a filter.
  Index x_width_, y_width_;                  // The values of a row of the transformed tiles.
  Index planes_, tile_rows_, tile_columns_;  // Over the image that is computed, or else over y.
  Index tiles_, teams_;
  Index chunks_;                          // Per team.
  Index w_floats_, x_floats_, y_floats_;  // Per matrix.
};

}  // namespace learner::backend::cpu
