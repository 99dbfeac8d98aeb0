#pragma once

#include <algorithm>
#include <array>

#include "backend/cpu/sweep.hpp"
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

  // A number of patches whose values stay in the second cache.
  Index chunk(Index most) const {
    constexpr Index kChunkValues = Index{32} << 10;
    return std::clamp<Index>(kChunkValues / (x_[1] * stride_[0] * stride_[1]), most / 4, most);
  }

  Index image_values() const { return height_ * line_values(); }
  bool is_padded() const { return is_padded_; }
  // A thread pads so many images at a time: enough for a long chunk.
  Index images_at_once() const { return images_at_once_; }
  // The size of that copy, for a thread that takes so many patches; 0 if there is no padding.
  Index padded_values(Index patches) const;
  // Where a line of x, counted through all images, would start in a copy of them all.
  Index start_of_line(Index line) const {
    return (line / x_[2] * height_ + line % x_[2] + pad_[0]) * line_values() + pad_[1] * x_[1];
  }

  // Calls visit(first patch, count, their corners) for chunks of a range. The corners count from
  // `origin`.
  template <class Visit>
  void for_chunks(Index first, Index end, Index most, Index origin, const Visit& visit) const {
    std::array<Index, kMostInChunk> corners;
    Index column = first % y_[3];
    Index line = first / y_[3];
    const Index step = stride_[1] * x_[1];
    const Index columns = y_[3];
    most = std::min(
        most, round_up<Index>(divide_up(end - first, divide_up(end - first, most)), kStripOfRows));
    for (Index start = first_corner(line) - origin; first < end; first += most) {
      const Index count = std::min(most, end - first);
      for (Index i = 0; i < count; ++i) {
        corners[i] = start + column * step;
        if (++column < columns) continue;
        column = 0;
        start = first_corner(++line) - origin;
      }
      visit(first, count, Offsets{.table = corners.data()});
    }
  }

  // The same, but visit also gets the values that the corners count from. It pads each line in
  // `own` just before a chunk needs it, and starts `ahead` anew with the part of x that comes next.
  template <class T, class Visit>
  void for_padded_chunks(const T* x, Feed feed, T* own, Index first, Index end, Index most,
                         Lookahead& ahead, const Visit& visit) const {
    const Index run = is_padded_ ? images_at_once_ * y_[2] * y_[3] : count_;
    for (Index until = first; until < end; first = until) {
      until = std::min(end, (first / run + 1) * run);
      const Index origin = is_padded_ ? first_corner(first / y_[3]) : 0;
      Index lines = 0;
      for_chunks(first, until, most, origin, [&](Index start, Index count, Offsets corners) {
        const Index reach = corners[count - 1] + offsets_.back();
        const T* next = x + reach;
        for (; is_padded_ && lines * line_values() <= reach; ++lines)
          next = pad_line(x, feed, origin / line_values() + lines, own + lines * line_values());
        if (!is_padded_) feed.need(x + corners[0], (reach + x_[1] - corners[0]) * Index{sizeof(T)});
        ahead.clear();
        if (next != x + reach || !is_padded_)
          feed.look_ahead(
              next, (corners[count - 1] - corners[0] + line_values()) * Index{sizeof(T)}, ahead);
        visit(start, count, corners, is_padded_ ? own : x);
      });
    }
  }

 private:
  Index line_values() const { return width_ * x_[1]; }
  Index first_corner(Index line) const {
    return (line / y_[2] * height_ + line % y_[2] * stride_[0]) * line_values();
  }

  // Returns the first line of x after it.
  template <class T>
  const T* pad_line(const T* x, Feed feed, Index line, T* to) const {
    const Index margin = pad_[1] * x_[1];
    const Index inside = x_[3] * x_[1];
    const Index row = line % height_ - pad_[0];
    const T* from = x + (line / height_ * x_[2] + std::clamp<Index>(row, 0, x_[2])) * inside;
    const Index copied = row >= 0 && row < x_[2] ? inside : 0;
    feed.need(from, copied * Index{sizeof(T)});
    std::fill(std::copy_n(from, copied, std::fill_n(to, margin, T{})), to + inside + 2 * margin,
              T{});
    return from + copied;
  }

  Shape x_, y_, stride_, pad_;
  Index height_, width_;  // Of x with its padding.
  bool is_padded_;
  Index count_, run_length_, images_at_once_;
  std::vector<Index> offsets_;
};

}  // namespace learner::backend::cpu
