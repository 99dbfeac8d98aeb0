#pragma once

#include "cpu/convolution_kernel.hpp"
#include "cpu/patches.hpp"

namespace learner::cpu {

// The gradient of a 2-D convolution's filters, as products of dy with the patches of x, a chunk of
// pixels at a time. In bf16 the products take pairs of pixels.
class FilterGradient {
 public:
  static bool can_run(const ops::Convolution::Form& form);
  // Whether it beats oneDNN's kernels.
  static bool pays_off(const ops::Convolution::Form& form);

  FilterGradient(ops::Convolution::Form form, int threads,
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
    Index first_value, end_value;  // Of a filter.
    float *sums, *own;
    bool adds;
  };

  void multiply_floats(const float* x, const float* dy, const Piece& piece) const;
  void multiply_pairs(const ops::Bf16* x, const ops::Bf16* dy, const Piece& piece) const;
  void add_parts(float* parts, float* dw) const;

  ops::Convolution::Form form_;
  const TileKernel* kernel_;
  bool has_pairs_;
  Index groups_, filters_;  // Of one group.
  Patches patches_;
  // Threads divide a filter's values into shares, and the pixels into parts. Each part has its own
  // sums.
  Index shares_, parts_;
  Index padded_floats_, part_floats_, own_floats_;
};

}  // namespace learner::cpu
