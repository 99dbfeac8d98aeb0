#include "cpu/patches.hpp"

namespace learner::cpu {

Patches::Patches(const ops::Convolution::Form& form)
    : x_(form.x),
      y_(form.y),
      stride_(form.window.stride),
      pad_(form.window.pad),
      height_(x_[2] + 2 * pad_[0]),
      width_(x_[3] + 2 * pad_[1]),
      is_padded_(pad_[0] + pad_[1] > 0),
      count_(element_count(y_) / y_[1]),
      run_length_(form.window.groups == 1 && form.window.dilation[1] == 1 ? form.w[3] * form.w[1]
                                                                          : form.w[1]) {
  const Shape& dilation = form.window.dilation;
  for (Index i = 0; i < element_count(form.w, 1, 4); ++i) {
    const Index tap = i / form.w[1];
    const Index pixel = tap / form.w[3] * dilation[0] * width_ + tap % form.w[3] * dilation[1];
    offsets_.push_back(pixel * x_[1] + i % form.w[1]);
  }
}

}  // namespace learner::cpu
