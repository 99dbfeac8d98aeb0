#include "backend/cpu/winograd_tiles.hpp"

#include <array>

namespace learner::backend::cpu::winograd {
namespace {

std::array<RunTransform, kInstructionSets> transformers;

constexpr Index kBitsInRow = 8;

// The windows that start in the rows and columns from 0 to these, and that reach them.
Windows windows_over(Index row, Index column, Index kernel) {
  constexpr Windows kFirstColumn = 0x0101010101010101;
  const Windows columns = ((Windows{2} << column) - 1) &
                          ~((Windows{2} << column >> kernel) - (column + 1 >= kernel ? 1 : 0));
  const Windows rows = kFirstColumn >> kBitsInRow * (kWidestSquare - kernel);
  return columns * (row + 1 >= kernel ? rows << kBitsInRow * (row + 1 - kernel)
                                      : rows >> kBitsInRow * (kernel - 1 - row));
}

}  // namespace

RunTransform transformer(InstructionSet instructions) {
  return transformers.at(static_cast<std::size_t>(instructions));
}

bool add_transformer(InstructionSet instructions, RunTransform run) {
  transformers.at(static_cast<std::size_t>(instructions)) = run;
  return true;
}

Tiling::Tiling(const Shape& image, const Shape& tiled, const Shape& pad, Index side)
    : samples_(image[0]),
      channels_(image[1]),
      depth_(image[2]),
      height_(image[3]),
      width_(image[4]),
      pad_planes_(pad[0]),
      pad_rows_(pad[1]),
      pad_columns_(pad[2]),
      side_(side),
      planes_(tiled[2]),
      down_(divide_up(tiled[3], side_)),
      across_(divide_up(tiled[4], side_)),
      count_(samples_ * planes_ * down_ * across_),
      by_planes_(planes_),
      by_down_(down_),
      by_across_(across_) {}

Place Tiling::place(Index tile, Index layer) const {
  const Index line = by_across_.quotient(tile);
  const Index planes = by_down_.quotient(line);
  const Index plane = by_planes_.remainder(planes) + layer - pad_planes_;
  const Index top = by_down_.remainder(line) * side_ - pad_rows_;
  const Index left = by_across_.remainder(tile) * side_ - pad_columns_;
  const Index row = (by_planes_.quotient(planes) * depth_ + plane) * height_ + top;
  return {.corner = (row * width_ + left) * channels_,
          .first_row = -top,
          .end_row = (plane >= 0 && plane < depth_ ? height_ : 0) - top,
          .first_column = -left,
          .end_column = width_ - left};
}

Index Tiling::line_start(Index tile) const {
  return place(tile / across_ * across_).corner / channels_;
}

void Tiling::look_ahead(Values values, Feed feed, Index first, Index count, Index layers,
                        Lookahead& ahead) const {
  if (count <= 0) return;
  // The lines of a square's margin were fetched with the tiles above it.
  const auto offset = [&](Index tile) {
    const Index corner = place(tile, layers - 1).corner + 2 * pad_rows_ * width_ * channels_;
    return std::clamp<Index>(corner, 0, samples_ * depth_ * height_ * width_ * channels_);
  };
  const Index begin = offset(round_up(first, across_));
  feed.look_ahead((values + begin).first,
                  (offset(round_up(first + count, across_)) - begin) * values.value_bytes(), ahead);
}

void Tiling::need(Values values, Feed feed, Index first, Index count, Index layers,
                  Index side) const {
  const Index line = width_ * channels_;
  for (Index tile = first / across_ * across_; tile < first + count; tile += across_) {
    for (Index layer = 0; layer < layers; ++layer) {
      const Place at = place(tile, layer);
      const Index top = std::max<Index>(at.first_row, 0);
      feed.need((values + (at.corner + pad_columns_ * channels_ + top * line)).first,
                (std::min(at.end_row, side) - top) * line * values.value_bytes());
    }
  }
}

Windows all_windows(const Form& form) {
  return windows_over(form.tile() - 1, form.tile() - 1, form.tile());
}

Windows keep_blank_windows(Windows windows, const Pixels& image, const Place& square,
                           const Form& form, Index channels) {
  const auto look_at = [&](Index row, Index column) {
    const Windows covering = windows_over(row, column, form.kernel);
    if ((windows & covering) == 0 || !square.has_pixel(row, column)) return;
    const auto [first, is_bf16] =
        image.values + (square.corner + row * image.row_stride + column * image.column_stride);
    if (!(is_bf16 ? are_zeros(static_cast<ops::Bf16*>(first), channels)
                  : are_zeros(static_cast<float*>(first), channels)))
      windows &= ~covering;
  };
  // Each window has one of these four, which nearly always settle it.
  for (const Index row : {form.kernel - 1, form.tile() - 1}) {
    for (const Index column : {form.kernel - 1, form.tile() - 1}) look_at(row, column);
  }
  const Index side = form.side;
  for (Index row = 0; row < side && windows != 0; ++row) {
    for (Index column = 0; column < side; ++column) look_at(row, column);
  }
  return windows;
}

void clear_windows(Windows windows, const Pixels& result, const Place& tile, Index channels,
                   const Epilogue& epilogue) {
  const void* done = nullptr;
  for (Index bit = 0; windows >> bit != 0; ++bit) {
    if ((windows >> bit & 1) == 0 || !tile.has_pixel(bit / kBitsInRow, bit % kBitsInRow)) continue;
    const auto [y, is_bf16] = result.values + (tile.corner + bit / kBitsInRow * result.row_stride +
                                               bit % kBitsInRow * result.column_stride);
    if (done != nullptr) std::memcpy(y, done, channels * result.values.value_bytes());
    for (Index k = 0; done == nullptr && k < channels; ++k)
      is_bf16 ? ops::store(static_cast<ops::Bf16*>(y) + k, epilogue(0.0F, k))
              : ops::store(static_cast<float*>(y) + k, epilogue(0.0F, k));
    done = y;
  }
}

}  // namespace learner::backend::cpu::winograd
