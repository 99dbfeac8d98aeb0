#pragma once

#include <optional>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/winograd_tiles.hpp"

namespace learner::backend::cpu {

// A convolution with a third to a sixth of the multiplications, as one matmul for each point of the
// transformed tiles. In 3-D each plane is transformed by itself, and the planes under a filter add
// to the matmul's depth. The images may be in bf16, but the filters and the arithmetic are in fp32.
//
// Where there are many tiles, each thread takes its own in chunks that suit its cache. Where the
// filters outweigh the tiles, the threads share the tiles and divide the filters, which they
// transform a block at a time.
class WinogradConvolution {
 public:
  // Requires 2 or 3 spatial axes, the form's kernel on the last two, and no stride or dilation.
  static bool can_run(const ops::Convolution::Params& params, const winograd::Form& form);
  // The fastest form, if the multiplications that it saves outweigh its transforms. A direct
  // convolution would need the fraction `of_direct` of this one's multiplications.
  static std::optional<winograd::Form> useful_form(const ops::Convolution::Params& params,
                                                   double of_direct = 1);

  // Each of its groups stands for `merged` of the layer's.
  WinogradConvolution(ops::Convolution::Params params, const winograd::Form& form, int threads,
                      InstructionSet instructions = best_instruction_set(), Index merged = 1);

  Index packed_floats() const { return aligned_floats(blocks() * points_ * block_floats_); }
  void pack(float* w, float* packed) const;

  bool takes_feed() const { return !shares_tiles_; }
  Index scratch_floats() const;
  void run(FloatOperands operands, float* scratch) const;

 private:
  // One of the matmuls' sizes within a group, cut into slabs. It covers the channels of each layer
  // of the filters in turn.
  struct Axis {
    Axis(Index channels, Index layers, Index most, Index grain);
    Index width(Index slab) const { return std::min(step, channels * layers - slab * step); }
    // Calls visit(layer, first channel, count, position in the slab) for each layer's part of a
    // slab.
    template <class Visit>
    void for_parts(Index slab, const Visit& visit) const;

    Index channels, layers, step, slabs;
    Index matrix_floats = 0;  // For a chunk of tiles.
  };

  // A slab of each axis, in one group. The filters' points have a matrix for each block.
  struct Block {
    Index group, down, across;
  };

  struct Tiles {
    Index first, count;
  };

  winograd::Values squares_in(const FloatOperands& operands) const;
  winograd::Values results_in(const FloatOperands& operands) const;
  Index blocks() const { return groups_ * down_.slabs * across_.slabs; }
  Block block(Index number) const;
  bool sums_filters() const { return params_.direction == ops::Convolution::Direction::weights; }
  bool packs_whole() const { return !shares_tiles_ || params_.has_packed_filters; }
  Index chunk_floats(const Axis& axis) const {
    return groups_ * axis.slabs * points_ * axis.matrix_floats;
  }
  Index shared_floats() const;
  OwnParts own_parts() const;
  winograd::Points slab_points(float* chunk, const Axis& axis, Index group, Index slab) const;

  void transform_tiles(winograd::Step step, const winograd::Tiling& tiling, winograd::Values image,
                       const Axis& axis, Index group, Index slab, Tiles tiles,
                       winograd::Points points, Epilogue epilogue = {}) const;
  void transform_chunk(winograd::Step step, const winograd::Tiling& tiling, winograd::Values image,
                       const Axis& axis, Tiles chunk, float* to) const;
  void transform_filters(float* w, const Block& block, float* to) const;
  void multiply_columns(const FloatOperands& operands, Tiles chunk, float* in, Index column,
                        float* own, Lookahead& ahead) const;
  void clear_blanks(const FloatOperands& operands, Tiles tiles) const;
  void multiply_block(const Block& block, Index tiles, float* chunk, float* sums, bool adds,
                      Lookahead& ahead) const;
  void store_filters(float* dw, const Block& block, float* sums, bool adds) const;
  void transform_operands(const FloatOperands& operands, Tiles chunk, float* to) const;
  void run_own_tiles(const FloatOperands& operands, Tiles tiles, float* own) const;
  void run_shared_tiles(const FloatOperands& operands, float* points, float* own) const;

  ops::Convolution::Params params_;  // Always has three spatial axes.
  const TileKernel* tiles_kernel_;
  winograd::RunTransform transform_;
  winograd::Form form_;
  Index threads_, merged_, kernel_, points_, groups_;
  // The image that the filters slide over, and the one that is cut into tiles.
  winograd::Tiling squares_, results_;
  bool shares_tiles_;
  // The rows and the columns of the filters' matrices. In a convolution these are the depth and the
  // results, and in the filters' gradient they are the filters and their channels.
  Axis down_, across_;
  Index chunk_tiles_ = 0, block_floats_;
};

}  // namespace learner::backend::cpu
