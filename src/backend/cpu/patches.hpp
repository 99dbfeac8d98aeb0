#pragma once

#include <algorithm>
#include <array>

#include "backend/cpu/matmul.hpp"
#include "backend/cpu/threads.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::backend::cpu {

// A 2-D convolution's x as a matrix with a row for each output pixel and a column for each value of
// its patch. That matrix is only two lists of offsets into x, or into a copy of x with its padding.
class Patches {
 public:
  static constexpr Index kMostInChunk = 512;

  explicit Patches(const ops::Convolution::Params& params);

  Index count() const { return count_; }
  Index length() const { return std::ssize(offsets_); }
  // A patch consists of runs of this many adjacent values.
  Index run_length() const { return run_length_; }
  // The offsets of a patch's values from its corner, in the first group.
  const std::vector<Index>& offsets() const { return offsets_; }

  Index image_values() const { return height_ * width_ * x_[1]; }
  // The size of the padded copy; 0 if there is no padding.
  Index padded_values() const { return is_padded_ ? x_[0] * image_values() : 0; }
  // Where a line of x, counted through all images, starts in the copy.
  Index start_of_line(Index line) const {
    return ((line / x_[2] * height_ + line % x_[2] + pad_[0]) * width_ + pad_[1]) * x_[1];
  }

  template <class T>
  const T* padded(const T* x, T* copy) const {
    if (!is_padded_) return x;
    const Index margin = pad_[1] * x_[1];
    const Index inside = x_[3] * x_[1];
    parallel_for(x_[0] * height_, padded_values(), [&](Index line) {
      T* to = copy + line * (inside + 2 * margin);
      const Index row = line % height_ - pad_[0];
      if (row < 0 || row >= x_[2]) {
        std::fill_n(to, inside + 2 * margin, T{});
        return;
      }
      to = std::fill_n(to, margin, T{});
      to = std::copy_n(x + (line / height_ * x_[2] + row) * inside, inside, to);
      std::fill_n(to, margin, T{});
    });
    return copy;
  }

  // Calls visit(first patch, count, their corners) for chunks of a range.
  template <class Visit>
  void for_chunks(Index first, Index end, Index most, const Visit& visit) const {
    std::array<Index, kMostInChunk> corners;
    Index column = first % y_[3];
    Index line = first / y_[3];
    const auto first_corner = [&] {
      return (line / y_[2] * height_ + line % y_[2] * stride_[0]) * width_ * x_[1];
    };
    const Index step = stride_[1] * x_[1];
    const Index columns = y_[3];
    for (Index start = first_corner(); first < end; first += most) {
      const Index count = std::min(most, end - first);
      for (Index i = 0; i < count; ++i) {
        corners[i] = start + column * step;
        if (++column < columns) continue;
        column = 0;
        ++line;
        start = first_corner();
      }
      visit(first, count, Offsets{.table = corners.data()});
    }
  }

 private:
  Shape x_, y_, stride_, pad_;
  Index height_, width_;  // Of x with its padding.
  bool is_padded_;
  Index count_, run_length_;
  std::vector<Index> offsets_;
};

}  // namespace learner::backend::cpu
