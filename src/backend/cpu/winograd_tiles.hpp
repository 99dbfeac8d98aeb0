#pragma once

#include "backend/cpu/sweep.hpp"
#include "backend/cpu/winograd_transforms.hpp"

namespace learner::backend::cpu::winograd {

// Where the tiles of a convolution's result lie in one of its two images. Shapes have three spatial
// axes, and tiles count through all the planes of all the samples.
class Tiling {
 public:
  // `pad` is 0 for the image that is `tiled`, in tiles of that side.
  Tiling(const Shape& image, const Shape& tiled, const Shape& pad, Index side);

  Index count() const { return count_; }
  Pixels pixels(Values values) const { return {values, width_ * channels_, channels_}; }
  Place place(Index tile, Index layer = 0) const;
  // The first pixel of the line in which a tile starts.
  Index line_start(Index tile) const;
  // The same, but of the next tile that is the first of its line.
  Index next_line_start(Index tile) const { return line_start(round_up(tile, across_)); }
  // Adds the lines under some tiles, in the last layer that reads them.
  void look_ahead(Values values, Feed feed, Index first, Index count, Index layers,
                  Lookahead& ahead) const;
  // Asks for the lines under some tiles, whose squares have this side.
  void need(Values values, Feed feed, Index first, Index count, Index layers, Index side) const;

 private:
  Index samples_, channels_, depth_, height_, width_;
  Index pad_planes_, pad_rows_, pad_columns_;
  Index side_, planes_, down_, across_, count_;
  Divisor by_planes_, by_down_, by_across_;
};

// Rounding spreads over a tile, also to results whose windows have only zeros. Those must be exact:
// with no bias, the noise would open a ReLU that is shut in Caffe.

// A bit for each result of a tile, with a byte for each row.
using Windows = std::uint64_t;

Windows all_windows(const Form& form);

// Keeps the windows that have only zeros in these channels.
Windows keep_blank_windows(Windows windows, const Pixels& image, const Place& square,
                           const Form& form, Index channels);

// Gives their results the epilogue of zero.
void clear_windows(Windows windows, const Pixels& result, const Place& tile, Index channels,
                   const Epilogue& epilogue);

}  // namespace learner::backend::cpu::winograd
