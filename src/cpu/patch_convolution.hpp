#pragma once

#include "ops/convolution.hpp"

namespace learner::cpu {

// A 2-D convolution as matrix products. Each thread takes whole images, and unrolls the input
// patches of some hundred output pixels at a time into the rows of a matrix.
class PatchConvolution {
 public:
  PatchConvolution(ops::Convolution::Form form, int threads);

  // Whether it beats oneDNN's direct kernels for processors without AVX-512. On Zen 3 it takes
  // about two thirds of their time for the 3x3 layers of ResNet-50, and loses on 1x1 or few
  // channels.
  static bool pays_off(const ops::Convolution::Form& form, int threads);

  std::size_t scratch_bytes() const { return threads_ * thread_floats_ * sizeof(float); }
  void run(const ops::Convolution::Operands& operands, std::byte* scratch) const;

 private:
  struct Pointers {
    float *x, *w, *y;
  };

  void run_images(Pointers data, Index first_image, Index end_image, float* patches) const;
  void run_tile(Pointers group, Index first_pixel, Index pixels, bool adds, float* patches) const;
  template <class Visit>
  void for_taps(float* x, Index first_pixel, Index pixels, float* patches, Visit visit) const;

  ops::Convolution::Form form_;
  Index threads_;
  Index depth_;          // The values in one patch of one group.
  Index tile_;           // The most output pixels in one product.
  Index patch_floats_;   // A thread's scratch memory starts with its patches;
  Index thread_floats_;  // its part of the weight gradient follows.
};

}  // namespace learner::cpu
