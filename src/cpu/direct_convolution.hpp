#pragma once

#include "cpu/convolution_kernel.hpp"
#include "cpu/tile_product.hpp"

namespace learner::cpu {

// A 2-D convolution as products of the filters with a matrix that has a row for each output pixel
// and a column for each value of its patch. That matrix is only two lists of offsets into x, or
// into a copy of x with its padding, so few or odd channels cost nothing extra.
class DirectConvolution {
 public:
  static bool can_run(const ops::Convolution::Form& form) { return form.w.size() == 4; }
  // Whether it beats oneDNN's kernels.
  static bool pays_off(const ops::Convolution::Form& form, int threads);

  DirectConvolution(ops::Convolution::Form form, int threads,
                    InstructionSet instructions = best_instruction_set());

  Index scratch_floats() const { return padded_floats_ + shared_floats_ + threads_ * own_floats_; }
  void run(const FloatOperands& operands, float* scratch) const;

 private:
  struct Scratch {
    float *padded, *shared, *own;
  };

  Index image_floats() const { return height_ * width_ * form_.x[1]; }
  // Calls visit(first pixel, count, their patches' offsets in the padded x) for chunks of a range.
  template <class Visit>
  void for_chunks(Index first_pixel, Index end_pixel, Index most, const Visit& visit) const;
  const float* padded(const float* x, float* copy) const;

  void convolve(const FloatOperands& operands, const Scratch& scratch) const;
  void find_data_gradient(const FloatOperands& operands, const Scratch& scratch) const;
  void find_filter_gradient(const FloatOperands& operands, const Scratch& scratch) const;

  ops::Convolution::Form form_;
  const TileKernel* kernel_;
  Index threads_;
  Index groups_, filters_;  // Of one group.
  Index height_, width_;    // Of x with its padding.
  Index pixels_;            // Of y.
  Index length_;            // Of a filter.
  Index run_length_;        // A patch is runs of so many adjacent values.
  std::vector<Index> patch_offsets_;
  // For the gradient of the filters, threads divide a filter's values into shares, and the pixels
  // into parts. Each part has its own sums.
  Index shares_ = 1, parts_ = 1;
  Index padded_floats_ = 0, shared_floats_ = 0, own_floats_ = 0;
};

}  // namespace learner::cpu
