#include "backend/cpu/winograd_convolution.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "backend/cpu/threads.hpp"
#include "backend/cpu/winograd_transforms.hpp"

namespace learner::backend::cpu::winograd {
namespace {

std::array<RunTransform, kInstructionSets> transformers;

}  // namespace

RunTransform transformer(InstructionSet instructions) {
  return transformers.at(static_cast<std::size_t>(instructions));
}

bool add_transformer(InstructionSet instructions, RunTransform run) {
  transformers.at(static_cast<std::size_t>(instructions)) = run;
  return true;
}

}  // namespace learner::backend::cpu::winograd

namespace learner::backend::cpu {
namespace {

using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;
using winograd::kTile;
using winograd::Step;

// The transformed tiles of a chunk should stay in the last cache, but each chunk reads all the
// transformed filters.
constexpr Index kChunkFloats = Index{1} << 19;
constexpr Index kLeastChunkTiles = 96;
// With fewer, the products wait for the filters to arrive from memory.
constexpr Index kLeastTiles = 48;
// Each team has its own gradient of the transformed filters.
constexpr Index kMostCopiedFloats = Index{1} << 23;

constexpr Index kLine = 16;  // The floats of a cache line.

// An odd number of cache lines, so that the rows or matrices that it separates use all the sets.
Index staggered(Index floats) { return (divide_up(floats, kLine) | 1) * kLine; }

Params with_three_axes(Params params) {
  if (params.w.size() == 5) return params;
  for (Shape* shape : {&params.x, &params.w, &params.y}) shape->insert(shape->begin() + 2, 1);
  params.window.pad.insert(params.window.pad.begin(), 0);
  return params;
}

// Whether a pixel is padding, or zero in each channel. Most show in their first line that they are
// not.
bool is_blank(const winograd::Patch& patch, Index row, Index column, Index channels) {
  if (!winograd::has_pixel(patch, row, column)) return true;
  const float* values = winograd::pixel(patch, row, column, 0);
  const auto are_zero = [](const float* first, Index count) {
    std::uint32_t bits = 0;
    for (Index c = 0; c < count; ++c) bits |= std::bit_cast<std::uint32_t>(first[c]);
    return bits << 1 == 0;
  };
  for (; channels >= kLine; channels -= kLine, values += kLine) {
    if (!are_zero(values, kLine)) return false;
  }
  return are_zero(values, channels);
}

// A bit for each result of a tile, row by row, whose window has only blank pixels.
unsigned blank_windows(const winograd::Patch& patch, Index kernel, Index channels) {
  unsigned blank = 0xffff;
  const auto look_at = [&](Index row, Index column) {
    const auto windows_over = [=](Index i) {
      return ((1U << kernel) - 1) << i >> (kernel - 1) & 15;
    };
    constexpr auto spread = [](unsigned b) {
      return (b & 1) | (b & 2) << 3 | (b & 4) << 6 | (b & 8) << 9;
    };
    const unsigned windows = spread(windows_over(row)) * windows_over(column);
    if ((blank & windows) != 0 && !is_blank(patch, row, column, channels)) blank &= ~windows;
  };
  // Each window has one of these four, which nearly always settle it.
  for (const Index row : {kernel - 1, kTile - 1}) {
    for (const Index column : {kernel - 1, kTile - 1}) look_at(row, column);
  }
  const Index side = winograd::square_side(kernel);
  for (Index row = 0; row < side && blank != 0; ++row) {
    for (Index column = 0; column < side; ++column) look_at(row, column);
  }
  return blank;
}

}  // namespace

bool WinogradConvolution::can_run(const Params& params) {
  if (params.w.size() != 4 && params.w.size() != 5) return false;
  const Shape ones(params.w.size() - 2, 1);
  const Index kernel = params.w.back();
  return params.window.stride == ones && params.window.dilation == ones &&
         params.w.end()[-2] == kernel && (kernel == 3 || kernel == 5);
}

bool WinogradConvolution::pays_off(const Params& params) {
  if (!can_run(params)) return false;
  const WinogradConvolution own(params, 1);
  const Index direct_multiplications =
      element_count(params.y) / params.y[1] * own.kernel_ * own.kernel_;
  // Transforming a value takes about as long as this many multiplications.
  constexpr Index kTransformCost = 16;
  const Index pairs = own.layers_ * own.channels_ * own.filters_;
  const Index cost = pairs + kTransformCost * (own.x_width_ + own.y_width_);
  return own.tiles_ >= kLeastTiles &&
         static_cast<double>(own.tiles_ * own.points_) * static_cast<double>(cost) <
             0.9 * static_cast<double>(direct_multiplications) * static_cast<double>(pairs);
}

WinogradConvolution::WinogradConvolution(Params params, int threads, InstructionSet instructions)
    : params_(with_three_axes(std::move(params))),
      tiles_kernel_(&tile_kernel(instructions)),
      transform_(winograd::transformer(instructions)),
      kernel_(params_.w[4]),
      side_(winograd::square_side(kernel_)),
      points_(side_ * side_),
      groups_(params_.window.groups),
      channels_(params_.w[1]),
      filters_(params_.w[0] / groups_),
      layers_(params_.w[2]),
      x_width_(channels_ * (params_.direction == Direction::data ? 1 : layers_)),
      y_width_(filters_ * (params_.direction == Direction::data ? layers_ : 1)) {
  const Shape& tiled = params_.direction == Direction::data ? params_.x : params_.y;
  planes_ = tiled[2];
  tile_rows_ = divide_up(tiled[3], kTile);
  tile_columns_ = divide_up(tiled[4], kTile);
  tiles_ = tiled[0] * planes_ * tile_rows_ * tile_columns_;
  // Threads that work alone pass nothing between their caches.
  const bool copies_too_much = params_.direction == Direction::weights &&
                               threads * points_ * x_width_ * params_.w[0] > kMostCopiedFloats;
  teams_ = tiles_ >= threads * kLeastTiles && !copies_too_much ? threads : 1;
  const Index fitting = kChunkFloats / (points_ * groups_ * (x_width_ + y_width_));
  chunks_ = std::max<Index>(1, tiles_ / teams_ / std::max(fitting, kLeastChunkTiles));
  const Index chunk_tiles = divide_up(divide_up(tiles_, teams_), chunks_);
  const Index panel = tiles_kernel_->panel;
  w_floats_ = staggered(round_up(x_width_, panel) * round_up(y_width_, panel));
  x_floats_ = staggered(chunk_tiles * staggered(round_up(x_width_, panel)));
  y_floats_ = staggered(chunk_tiles * staggered(y_width_));
}

WinogradConvolution::Team WinogradConvolution::team(float* scratch, Index number) const {
  const Index matrices = points_ * groups_;
  float* x = scratch + matrices * (filter_copies() * w_floats_ + number * (x_floats_ + y_floats_));
  const Index first = tiles_ * number / teams_;
  return {{scratch + number % filter_copies() * matrices * w_floats_, w_floats_},
          {x, x_floats_},
          {x + matrices * x_floats_, y_floats_},
          first,
          tiles_ * (number + 1) / teams_ - first};
}

// Calls body(i) for each i, on the threads of the calling team.
template <class Body>
void WinogradConvolution::share(Index count, const Body& body) const {
  parallel_for(count, teams_ > 1 ? 0 : kMaxElements, body);
}

float* WinogradConvolution::matrix(const Points& points, Index group, Index point) const {
  return points.values + (group * points_ + point) * points.matrix_floats;
}

winograd::Patch WinogradConvolution::points_at(const Points& points, Index group,
                                               Index offset) const {
  return {matrix(points, group, 0), offset, side_ * points.matrix_floats, points.matrix_floats};
}

// The image that the filters slide over is padded, and has a patch for each of their layers.
winograd::Patch WinogradConvolution::tile_patch(float* values, const Shape& shape, Index tile,
                                                std::optional<Index> layer) const {
  const auto pad = [&](std::size_t axis) -> Index {
    if (!layer) return 0;
    const Index forward = params_.window.pad[axis];
    return params_.direction == Direction::data ? params_.w[2 + axis] - 1 - forward : forward;
  };
  const Index planes = tile / (tile_rows_ * tile_columns_);
  const Index plane = planes % planes_ + layer.value_or(0) - pad(0);
  const Index top = tile / tile_columns_ % tile_rows_ * kTile - pad(1);
  const Index left = tile % tile_columns_ * kTile - pad(2);
  const Index row = (planes / planes_ * shape[2] + plane) * shape[3] + top;
  return {.values = values,
          .corner = (row * shape[4] + left) * shape[1],
          .row_stride = shape[4] * shape[1],
          .column_stride = shape[1],
          .first_row = -top,
          .end_row = (plane >= 0 && plane < shape[2] ? shape[3] : 0) - top,
          .first_column = -left,
          .end_column = shape[4] - left};
}

// Straight into the panels of the products. The gradient of x is a convolution of the gradient of y
// with the filters turned by half.
void WinogradConvolution::transform_filters(float* w, const Points& to) const {
  const bool is_forward = params_.direction == Direction::forward;
  const Index depth = is_forward ? channels_ : filters_;
  const Index columns = is_forward ? filters_ : channels_;
  const Index panel = tiles_kernel_->panel;
  const Index taps = kernel_ * kernel_;
  const Index length = layers_ * taps * channels_;
  const Index strip = std::min(panel, kLine);
  const Index blocks = divide_up(depth, kLine);
  const Index strips = divide_up(columns, strip);
  parallel_for(groups_ * layers_ * strips * blocks, kMaxElements, [&](Index item) {
    const Index group = item / (layers_ * strips * blocks);
    const Index layer = item / (strips * blocks) % layers_;
    const Index column = item / blocks % strips * strip;
    const Index width = std::min(strip, columns - column);
    const Index first_k = item % blocks * kLine;
    const Index end_k = std::min(first_k + kLine, depth);
    float* filters = w + group * filters_ * length +
                     (is_forward ? layer : layers_ - 1 - layer) * taps * channels_;
    constexpr Index kTapFloats = kLine * kLine;
    alignas(compiler::kAlignment) std::array<float, 25 * kTapFloats> turned;
    for (Index tap = 0; is_forward && tap < taps; ++tap) {
      transpose({filters + column * length + tap * channels_ + first_k, length}, width,
                end_k - first_k, &turned[tap * kTapFloats], kLine);
    }
    for (Index k = first_k; k < end_k; ++k) {
      const winograd::Patch from =
          is_forward ? winograd::Patch{turned.data(), (k - first_k) * kLine, kernel_ * kTapFloats,
                                       kTapFloats}
                     : winograd::Patch{filters, k * length + (taps - 1) * channels_ + column,
                                       -kernel_ * channels_, -channels_};
      const Index offset =
          ((column / panel * layers_ + layer) * depth + k) * panel + column % panel;
      transform_({Step::from_filter, kernel_, from, points_at(to, group, offset), width});
    }
  });
}

// Rounding spreads over a tile, also to results whose windows have only zeros. Those must be exact:
// with no bias, the noise would open a ReLU that is shut in Caffe.
void WinogradConvolution::clear_blanks(const FloatOperands& operands, Index group,
                                       Index tile) const {
  unsigned blank = 0xffff;
  for (Index layer = 0; layer < layers_ && blank != 0; ++layer) {
    blank &= blank_windows(tile_patch(operands.x + group * channels_, params_.x, tile, layer),
                           kernel_, channels_);
  }
  if (blank == 0) return;
  const winograd::Patch to = tile_patch(operands.y + group * filters_, params_.y, tile);
  const Epilogue epilogue = Epilogue{operands.bias, params_.rectifies}.from(group * filters_);
  const float* done = nullptr;
  for (Index row = 0; row < std::min(kTile, to.end_row); ++row) {
    for (Index column = 0; column < std::min(kTile, to.end_column); ++column) {
      if ((blank >> (row * kTile + column) & 1) == 0) continue;
      float* y = winograd::pixel(to, row, column, 0);
      if (done != nullptr) std::copy_n(done, filters_, y);
      for (Index k = 0; done == nullptr && k < filters_; ++k) y[k] = epilogue(0.0F, k);
      done = y;
    }
  }
}

void WinogradConvolution::convolve(const FloatOperands& operands, const Team& team) const {
  struct Side {
    float* image;
    const Shape& shape;
    Points points;
    Index channels, stride;
  };
  const Side x_side{operands.x, params_.x, team.x, channels_, staggered(x_width_)};
  const Side y_side{operands.y, params_.y, team.y, filters_, staggered(y_width_)};
  const Side& in = params_.direction == Direction::forward ? x_side : y_side;
  const Side& out = params_.direction == Direction::forward ? y_side : x_side;
  const Epilogue epilogue{operands.bias, params_.rectifies};
  for (Index chunk = 0; chunk < chunks_; ++chunk) {
    const Index first = team.first_tile + team.tiles * chunk / chunks_;
    const Index count = team.first_tile + team.tiles * (chunk + 1) / chunks_ - first;
    share(groups_ * count, [&](Index item) {
      const Index group = item / count;
      const Index i = item % count;
      for (Index layer = 0; layer < layers_; ++layer) {
        transform_({Step::from_image, kernel_,
                    tile_patch(in.image + group * in.channels, in.shape, first + i, layer),
                    points_at(in.points, group, i * in.stride + layer * in.channels), in.channels});
      }
    });
    share(groups_ * points_, [&](Index item) {
      tiles_kernel_->multiply({{count, out.channels, layers_ * in.channels},
                               matrix(in.points, 0, item),
                               {in.stride},
                               {1},
                               matrix(team.w, 0, item),
                               matrix(out.points, 0, item),
                               {out.stride}});
    });
    share(groups_ * count, [&](Index item) {
      const Index group = item / count;
      const Index i = item % count;
      transform_({Step::to_result, kernel_, points_at(out.points, group, i * out.stride),
                  tile_patch(out.image + group * out.channels, out.shape, first + i), out.channels,
                  epilogue.from(group * out.channels)});
      if (params_.direction == Direction::forward) clear_blanks(operands, group, first + i);
    });
  }
}

void WinogradConvolution::sum_filter_points(const FloatOperands& operands, const Team& team) const {
  const Points& w = team.w;
  const Points& x = team.x;
  const Points& y = team.y;
  const Index panel = tiles_kernel_->panel;
  const Index y_stride = staggered(filters_);
  for (Index chunk = 0; chunk < chunks_; ++chunk) {
    const Index first = team.first_tile + team.tiles * chunk / chunks_;
    const Index count = team.first_tile + team.tiles * (chunk + 1) / chunks_ - first;
    share(groups_ * count, [&](Index item) {
      const Index group = item / count;
      const Index i = item % count;
      for (Index c = 0, width = 0; c < x_width_; c += width) {
        width = std::min(panel - c % panel, channels_ - c % channels_);
        float* first_channel = operands.x + group * channels_ + c % channels_;
        transform_({Step::from_image, kernel_,
                    tile_patch(first_channel, params_.x, first + i, c / channels_),
                    points_at(x, group, (c / panel * count + i) * panel + c % panel), width});
      }
      transform_({Step::from_result, kernel_,
                  tile_patch(operands.y + group * filters_, params_.y, first + i),
                  points_at(y, group, i * y_stride), filters_});
    });
    share(groups_ * points_, [&](Index item) {
      tiles_kernel_->multiply({{filters_, x_width_, count},
                               matrix(y, 0, item),
                               {1},
                               {y_stride},
                               matrix(x, 0, item),
                               matrix(w, 0, item),
                               {x_width_},
                               chunk > 0});
    });
  }
}

void WinogradConvolution::finish_filter_gradient(float* dw, float* scratch) const {
  parallel_for(params_.w[0] * layers_, kMaxElements, [&](Index layer) {
    const auto points_of = [&](Index number) {
      return points_at(team(scratch, number).w, layer / (filters_ * layers_),
                       layer % (filters_ * layers_) * channels_);
    };
    const winograd::Patch to{dw, layer * kernel_ * kernel_ * channels_, kernel_ * channels_,
                             channels_};
    for (Index number = 0; number < teams_; ++number) {
      transform_({.step = Step::to_filter,
                  .kernel = kernel_,
                  .from = points_of(number),
                  .to = to,
                  .channels = channels_,
                  .adds = number > 0});
    }
  });
}

void WinogradConvolution::run(const FloatOperands& operands, float* scratch) const {
  if (params_.direction == Direction::weights) {
    parallel_for(teams_, kMaxElements,
                 [&](Index number) { sum_filter_points(operands, team(scratch, number)); });
    finish_filter_gradient(operands.w, scratch);
  } else {
    transform_filters(operands.w, team(scratch, 0).w);
    parallel_for(teams_, kMaxElements,
                 [&](Index number) { convolve(operands, team(scratch, number)); });
  }
}

}  // namespace learner::backend::cpu
