#pragma once

#include "cpu/convolution_kernel.hpp"
#include "cpu/patches.hpp"

namespace learner::cpu {

// A 2-D convolution as products of the filters with the patches of x where they lie, so few or odd
// channels cost nothing extra. In bf16 the products take pairs: of channels going forward, and of
// filters going back.
class DirectConvolution {
 public:
  static bool can_run(const ops::Convolution::Form& form);
  // Whether it beats oneDNN's kernels.
  static bool pays_off(const ops::Convolution::Form& form, int threads);

  DirectConvolution(ops::Convolution::Form form, int threads,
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

  ops::Convolution::Form form_;
  const TileKernel* kernel_;
  Index threads_;
  bool has_pairs_, narrows_;
  Index groups_, filters_;  // Of one group.
  Index channels_;          // Of one group, as the products see them.
  Patches patches_;
  Index image_floats_ = 0, filter_floats_ = 0, evened_floats_ = 0, own_floats_ = 0;
};

}  // namespace learner::cpu
