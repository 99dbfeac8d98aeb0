#include "cpu/winograd_convolution.hpp"

#include <algorithm>

#include "cpu/matrix_product.hpp"
#include "cpu/threads.hpp"

namespace learner::cpu {
namespace {

using Direction = ops::Convolution::Direction;
using Form = ops::Convolution::Form;
using winograd::kLanes;
using winograd::kPoints;

// More would leave the cache, and fewer would not repay packing the filters for each product.
constexpr Index kMostTilesAtOnce = 256;

// The extra lanes keep rows from falling into the same sets of the cache.
Index row_stride(Index channels) { return kPoints * channels + kLanes; }

}  // namespace

bool WinogradConvolution::can_run(const Form& form) {
  const Shape ones{1, 1};
  return form.window.stride == ones && form.window.dilation == ones && form.w[2] == form.w[3] &&
         (form.w[2] == 3 || form.w[2] == 5) && form.w[1] % kLanes == 0 && form.w[0] % kLanes == 0;
}

bool WinogradConvolution::pays_off(const Form& form) {
  constexpr Index kLeastChannels = 48;
  constexpr Index kLeastChannelPairs = 64 * 64;
  constexpr Index kLeastTiles = 128;
  if (!can_run(form)) return false;
  const Index filters = form.w[0] / form.window.groups;
  const Index tiles = WinogradConvolution(form).tiles_;
  const Index direct_products = form.y[0] * form.y[2] * form.y[3] * form.w[2] * form.w[3];
  return std::min(filters, form.w[1]) >= kLeastChannels &&
         filters * form.w[1] >= kLeastChannelPairs && tiles >= kLeastTiles &&
         2 * tiles * kPoints <= direct_products;
}

WinogradConvolution::WinogradConvolution(Form form)
    : form_(std::move(form)), kernel_(form_.w[2]), tile_side_(winograd::kSide + 1 - kernel_) {
  const Shape& tiled = form_.direction == Direction::data ? form_.x : form_.y;
  tile_rows_ = divide_up(tiled[2], tile_side_);
  tile_columns_ = divide_up(tiled[3], tile_side_);
  tiles_ = tiled[0] * tile_rows_ * tile_columns_;
  chunks_ = divide_up(tiles_, kMostTilesAtOnce);
}

std::size_t WinogradConvolution::scratch_bytes() const {
  return sizeof(float) *
         (form_.w[0] * row_stride(form_.w[1]) +
          divide_up(tiles_, chunks_) * (row_stride(form_.x[1]) + row_stride(form_.y[1])));
}

// The gradient of x is a convolution of the gradient of y with the filters turned by half.
winograd::Patch WinogradConvolution::filter_patch(float* w, Index filter) const {
  const Index step = form_.w[1];
  const Index values = kernel_ * kernel_ * step;
  if (form_.direction == Direction::data)
    return {w, (filter + 1) * values - step, -kernel_ * step, -step};
  return {w, filter * values, kernel_ * step, step};
}

// The image that is padded is the one that the filters slide over.
winograd::Patch WinogradConvolution::tile_patch(float* values, const Shape& shape, Index tile,
                                                bool is_padded) const {
  const auto pad = [&](std::size_t axis) {
    const Index forward = form_.window.pad[axis];
    return !is_padded ? 0 : form_.direction == Direction::data ? kernel_ - 1 - forward : forward;
  };
  const Index image = tile / (tile_rows_ * tile_columns_);
  const Index top = tile / tile_columns_ % tile_rows_ * tile_side_ - pad(0);
  const Index left = tile % tile_columns_ * tile_side_ - pad(1);
  return {.values = values,
          .corner = ((image * shape[2] + top) * shape[3] + left) * shape[1],
          .row_stride = shape[3] * shape[1],
          .column_stride = shape[1],
          .first_row = -top,
          .end_row = shape[2] - top,
          .first_column = -left,
          .end_column = shape[3] - left};
}

void WinogradConvolution::multiply_points(const Points& x, const Points& w, const Points& y,
                                          Index tiles, bool adds) const {
  const Index groups = form_.window.groups;
  const Index channels = form_.w[1];
  const Index filters = form_.w[0] / groups;
  parallel_for(kPoints * groups, kMaxElements, [&](Index item) {
    const Index point = item / groups;
    const Index group = item % groups;
    float* xs = x.at(point, group * channels);
    float* ws = w.at(point, 0) + group * filters * w.stride;
    float* ys = y.at(point, group * filters);
    if (form_.direction == Direction::forward) {
      multiply({tiles, filters, channels}, {xs, x.stride}, {ws, w.stride, true}, ys, y.stride);
    } else if (form_.direction == Direction::data) {
      multiply({tiles, channels, filters}, {ys, y.stride}, {ws, w.stride}, xs, x.stride);
    } else {
      multiply({filters, channels, tiles}, {ys, y.stride, true}, {xs, x.stride}, ws, w.stride,
               adds);
    }
  });
}

void WinogradConvolution::run(const ops::Convolution::Operands& operands,
                              std::byte* scratch) const {
  const Direction direction = form_.direction;
  const Points w{reinterpret_cast<float*>(scratch), form_.w[1], row_stride(form_.w[1])};
  const Points x{w.row(form_.w[0]), form_.x[1], row_stride(form_.x[1])};
  const Points y{x.row(divide_up(tiles_, chunks_)), form_.y[1], row_stride(form_.y[1])};
  const auto filter = [&](Index index) {
    return filter_patch(static_cast<float*>(operands.w), index);
  };
  const auto x_tile = [&](Index tile) {
    return tile_patch(static_cast<float*>(operands.x), form_.x, tile, direction != Direction::data);
  };
  const auto y_tile = [&](Index tile) {
    return tile_patch(static_cast<float*>(operands.y), form_.y, tile, direction == Direction::data);
  };

  if (direction != Direction::weights) {
    parallel_for(form_.w[0], kMaxElements,
                 [&](Index i) { winograd::from_filter(kernel_, filter(i), w.row(i), w.channels); });
  }
  for (Index chunk = 0; chunk < chunks_; ++chunk) {
    const Index first = tiles_ * chunk / chunks_;
    const Index count = tiles_ * (chunk + 1) / chunks_ - first;
    parallel_for(count, kMaxElements, [&](Index i) {
      if (direction == Direction::data)
        return winograd::from_image(y_tile(first + i), y.row(i), y.channels);
      winograd::from_image(x_tile(first + i), x.row(i), x.channels);
      if (direction == Direction::weights)
        winograd::from_result(kernel_, y_tile(first + i), y.row(i), y.channels);
    });
    multiply_points(x, w, y, count, chunk > 0);
    if (direction == Direction::weights) continue;
    parallel_for(count, kMaxElements, [&](Index i) {
      if (direction == Direction::data)
        return winograd::to_result(kernel_, x.row(i), x_tile(first + i), x.channels);
      winograd::to_result(kernel_, y.row(i), y_tile(first + i), y.channels);
    });
  }
  if (direction == Direction::weights) {
    parallel_for(form_.w[0], kMaxElements,
                 [&](Index i) { winograd::to_filter(kernel_, w.row(i), filter(i), w.channels); });
  }
}

}  // namespace learner::cpu
