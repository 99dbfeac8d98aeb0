#pragma once

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/patches.hpp"

namespace learner::backend::cpu {

// A 2-D convolution as matmuls of the filters with the patches of x, which are read in place, so
// few or odd channels cost nothing extra. In bf16 the matmuls take pairs of channels in the forward
// pass, and pairs of filters in the backward pass.
class DirectConvolution {
 public:
  static bool can_run(const ops::Convolution::Params& params);
  // Whether it is faster than oneDNN's kernels.
  static bool pays_off(const ops::Convolution::Params& params, int threads);

  DirectConvolution(ops::Convolution::Params params, int threads,
                    InstructionSet instructions = best_instruction_set());

  Index packed_floats() const { return aligned_floats(filter_floats_) + evened_filter_floats_; }
  void pack(const float* w, float* packed) const;

  bool takes_feed() const {
    return params_.direction == ops::Convolution::Direction::forward && !divides_filters_ &&
           evened_image_floats_ == 0;
  }
  Index scratch_floats() const;
  void run(FloatOperands operands, float* scratch) const;

 private:
  OwnParts own_parts() const {
    return {image_floats_ + sums_floats_, threads_, operand_values(params_)};
  }
  void convolve(const FloatOperands& operands, Index thread, float* own) const;
  void pack_runs(const float* w, float* packed) const;
  void add_to_patches(const float* dy, const float* packed, Index count, Offsets corners, float* dx,
                      Lookahead& ahead) const;
  void find_data_gradient(const FloatOperands& operands, Index thread, float* own) const;

  ops::Convolution::Params params_;
  const TileKernel* kernel_;
  Index threads_;
  bool has_pairs_, writes_bf16_;
  bool is_tiled_;           // Whether each pixel of x is in exactly one patch.
  Index groups_, filters_;  // Per group.
  Index channels_;          // Per group, as the matmuls see them.
  Patches patches_;
  bool divides_filters_ = false;
  Index filter_floats_ = 0, evened_image_floats_ = 0, evened_filter_floats_ = 0;
  Index image_floats_ = 0, sums_floats_ = 0;  // For each thread.
};

// The gradient of a 2-D convolution's filters, as matmuls of dy with the patches of x, a chunk of
// pixels at a time. In bf16 the matmuls take pairs of pixels.
class FilterGradient {
 public:
  static bool can_run(const ops::Convolution::Params& params);
  // Whether it is faster than oneDNN's kernels.
  static bool pays_off(const ops::Convolution::Params& params);

  FilterGradient(ops::Convolution::Params params, int threads,
                 InstructionSet instructions = best_instruction_set());

  bool takes_feed() const { return shares_ == 1; }
  Index scratch_floats() const { return part_sums().floats() + own_parts().floats(); }
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  // What one thread does with one group and one chunk of pixels.
  struct Piece {
    Index group, first_pixel, pixels;
    Offsets corners;
    Index first_value, end_value;  // A range of a filter's values.
    float *sums, *own;
    bool adds;
    Lookahead* ahead;
  };

  OwnParts part_sums() const { return {part_floats_, parts_, operand_values(params_)}; }
  OwnParts own_parts() const {
    return {padded_floats_ + own_floats_, parts_ * shares_, operand_values(params_)};
  }
  void multiply(const float* x, const float* dy, const Piece& piece) const;
  void multiply(const ops::Bf16* x, const ops::Bf16* dy, const Piece& piece) const;
  template <class T>
  void sum_part(const T* x, const T* dy, Feed feed, Index thread, float* sums, float* own) const;
  void add_parts(float* parts, float* dw) const;

  ops::Convolution::Params params_;
  const TileKernel* kernel_;
  bool has_pairs_;
  Index groups_, filters_;  // Per group.
  Patches patches_;
  // Threads divide a filter's values into shares, and the pixels into parts. Each part has its own
  // sums.
  Index shares_, parts_;
  Index padded_floats_ = 0, part_floats_, own_floats_;
};

}  // namespace learner::backend::cpu
