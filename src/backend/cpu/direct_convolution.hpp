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

  Index scratch_floats() const;
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  struct Scratch {
    float *image, *filters, *evened, *own;
  };

  FloatOperands with_even_channels(FloatOperands operands, float* copies) const;
  void convolve(const FloatOperands& operands, const Scratch& scratch) const;
  void pack_runs(const float* w, float* packed) const;
  void add_to_patches(const float* dy, const float* packed, Index count, Offsets corners,
                      float* dx) const;
  void find_data_gradient(const FloatOperands& operands, const Scratch& scratch) const;

  ops::Convolution::Params params_;
  const TileKernel* kernel_;
  Index threads_;
  bool has_pairs_, writes_bf16_;
  Index groups_, filters_;  // Per group.
  Index channels_;          // Per group, as the matmuls see them.
  Patches patches_;
  Index image_floats_ = 0, filter_floats_ = 0, evened_floats_ = 0, own_floats_ = 0;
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

  Index scratch_floats() const {
    return padded_floats_ + parts_ * (part_floats_ + shares_ * own_floats_);
  }
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  // What one thread does with one group and one chunk of pixels.
  struct Piece {
    Index group, first_pixel, pixels;
    Offsets corners;
    Index first_value, end_value;  // A range of a filter's values.
    float *sums, *own;
    bool adds;
  };

  void multiply_floats(const float* x, const float* dy, const Piece& piece) const;
  void multiply_pairs(const ops::Bf16* x, const ops::Bf16* dy, const Piece& piece) const;
  void add_parts(float* parts, float* dw) const;

  ops::Convolution::Params params_;
  const TileKernel* kernel_;
  bool has_pairs_;
  Index groups_, filters_;  // Per group.
  Patches patches_;
  // Threads divide a filter's values into shares, and the pixels into parts. Each part has its own
  // sums.
  Index shares_, parts_;
  Index padded_floats_, part_floats_, own_floats_;
};

}  // namespace learner::backend::cpu
