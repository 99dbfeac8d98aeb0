#include "backend/cpu/winograd_convolution.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;
using winograd::Place;
using winograd::Step;

// The transformed tiles of a chunk should stay in the second cache, but each chunk reads all the
// transformed filters.
constexpr Index kChunkFloats = Index{64} << 10;
constexpr Index kLeastChunkTiles = 24;
constexpr Index kLeastTilesOfLargeFilters = 96;
constexpr Index kMostSharedTiles = 256;
constexpr Index kPlacesAtOnce = 32;

Params with_three_axes(Params params) {
  if (params.w.size() == 5) return params;
  for (Shape* shape : {&params.x, &params.w, &params.y}) shape->insert(shape->begin() + 2, 1);
  params.window.pad.insert(params.window.pad.begin(), 0);
  return params;
}

// The gradient of x is a convolution of the gradient of y with the filters turned by half.
winograd::Tiling squares_of(const Params& params, Index side) {
  if (params.direction != Direction::data) return {params.x, params.y, params.window.pad, side};
  Shape pad = params.window.pad;
  for (std::size_t axis = 0; axis < 3; ++axis) pad[axis] = params.w[2 + axis] - 1 - pad[axis];
  return {params.y, params.x, pad, side};
}

winograd::Tiling results_of(const Params& params, Index side) {
  const Shape& tiled = params.direction == Direction::data ? params.x : params.y;
  return {tiled, tiled, {0, 0, 0}, side};
}

// Whether the transformed filters, or each thread's gradient of them, outweigh the transformed
// tiles.
bool has_few_tiles(const Params& params, Index tiles, Index threads) {
  const Index filters = params.w[0] / params.window.groups;
  const Index channels = params.w[1] * params.w[2];
  if (params.direction == Direction::weights)
    return tiles * (filters + channels) <= threads * filters * channels;
  return tiles <=
         std::min(kMostSharedTiles, params.direction == Direction::data ? params.w[1] : filters);
}

// The filters' gradient reads its left operand across the rows, which must be short to stay in the
// first cache.
Index slab_width(const Params& params, const TileKernel& kernel) {
  return std::max<Index>(kernel.panel, params.direction == Direction::weights ? 32 : 64);
}

}  // namespace

WinogradConvolution::Axis::Axis(Index channels, Index layers, Index most, Index grain)
    : channels(channels),
      layers(layers),
      step(round_up(divide_up(channels * layers, divide_up(channels * layers, most)), grain)),
      slabs(divide_up(channels * layers, step)) {}

template <class Visit>
void WinogradConvolution::Axis::for_parts(Index slab, const Visit& visit) const {
  for (Index at = 0, count = 0; at < width(slab); at += count) {
    const Index first = slab * step + at;
    count = std::min(width(slab) - at, channels - first % channels);
    visit(first / channels, first % channels, count, at);
  }
}

bool WinogradConvolution::can_run(const Params& params, const winograd::Form& form) {
  if (params.w.size() != 4 && params.w.size() != 5) return false;
  const Shape ones(params.w.size() - 2, 1);
  return params.window.stride == ones && params.window.dilation == ones &&
         params.w.end()[-2] == form.kernel && params.w.back() == form.kernel;
}

std::optional<winograd::Form> WinogradConvolution::useful_form(const Params& params,
                                                               double of_direct) {
  // Transforming a value of a tile or of a filter takes about as long as this many multiplications,
  // for each step of a square's side.
  constexpr double kTileCost = 2;
  constexpr double kFilterCost = 2;
  std::optional<winograd::Form> best;
  const Index pixels = element_count(params.y) / params.y[1];
  double least = 0.9 * of_direct * static_cast<double>(pixels * params.w.back() * params.w.back());
  for (const winograd::Form& form : winograd::kForms) {
    if (!can_run(params, form)) continue;
    const WinogradConvolution own(params, form, 1);
    const auto tiles = static_cast<double>(own.results_.count());
    const double per_pair = 1 / static_cast<double>(own.down_.channels * own.down_.layers) +
                            1 / static_cast<double>(own.across_.channels * own.across_.layers);
    const double cost = static_cast<double>(form.points()) *
                        (tiles + form.side * (kFilterCost + kTileCost * tiles * per_pair));
    if (cost >= least) continue;
    least = cost;
    best = form;
  }
  return best;
}

WinogradConvolution::WinogradConvolution(Params params, const winograd::Form& form, int threads,
                                         InstructionSet instructions, Index merged)
    : params_(with_three_axes(std::move(params))),
      tiles_kernel_(&tile_kernel(instructions)),
      transform_(winograd::transformer(instructions)),
      form_(form),
      threads_(threads),
      merged_(merged),
      kernel_(params_.w[4]),
      points_(form.points()),
      groups_(params_.window.groups),
      squares_(squares_of(params_, form.tile())),
      results_(results_of(params_, form.tile())),
      shares_tiles_(has_few_tiles(params_, results_.count(), threads)),
      down_(params_.direction == Direction::forward ? params_.w[1] : params_.w[0] / groups_,
            sums_filters() ? 1 : params_.w[2],
            sums_filters() ? slab_width(params_, *tiles_kernel_)
                           : (packs_whole() ? winograd::kMostChannels
                                            : std::max<Index>(32, tiles_kernel_->panel)),
            tiles_kernel_->lanes),
      across_(params_.direction == Direction::forward ? params_.w[0] / groups_ : params_.w[1],
              sums_filters() ? params_.w[2] : 1, slab_width(params_, *tiles_kernel_),
              tiles_kernel_->lanes),
      block_floats_(staggered(down_.step * across_.step)) {
  const Index tiles = divide_up(results_.count(), shares_tiles_ ? 1 : threads_);
  const Index row = groups_ * down_.slabs * down_.step +
                    (sums_filters() ? groups_ * across_.slabs : 1) * across_.step;
  const Index least = packed_floats() > 2 * kChunkFloats
                          ? kLeastTilesOfLargeFilters
                          : kLeastChunkTiles * (sums_filters() ? 2 : 1);
  const Index fitting = std::max(kChunkFloats / (points_ * row), least);
  chunk_tiles_ = shares_tiles_
                     ? tiles
                     : std::min(tiles, round_up<Index>(divide_up(tiles, divide_up(tiles, fitting)),
                                                       kTileRows));
  for (Axis* axis : {&down_, &across_}) axis->matrix_floats = staggered(chunk_tiles_ * axis->step);
}

winograd::Values WinogradConvolution::squares_in(const FloatOperands& operands) const {
  return {params_.direction == Direction::data ? operands.y : operands.x,
          params_.types.operands == compiler::ElementType::bf16};
}

winograd::Values WinogradConvolution::results_in(const FloatOperands& operands) const {
  return {params_.direction == Direction::data ? operands.x : operands.y,
          (sums_filters() ? params_.types.operands : params_.types.result) ==
              compiler::ElementType::bf16};
}

WinogradConvolution::Block WinogradConvolution::block(Index number) const {
  return {number / (down_.slabs * across_.slabs), number % down_.slabs,
          number / down_.slabs % across_.slabs};
}

// Either the transformed tiles or the transformed filters.
Index WinogradConvolution::shared_floats() const {
  if (shares_tiles_)
    return aligned_floats(chunk_floats(down_) + (sums_filters() ? chunk_floats(across_) : 0));
  return sums_filters() || params_.has_packed_filters ? 0 : packed_floats();
}

// Sums come first: of the filters' points, or of a slab of the results' points.
OwnParts WinogradConvolution::own_parts() const {
  if (sums_filters())
    return {shares_tiles_ ? points_ * block_floats_
                          : packed_floats() + chunk_floats(down_) + chunk_floats(across_),
            threads_, operand_values(params_)};
  return {points_ * across_.matrix_floats +
              (shares_tiles_ ? points_ * block_floats_ : chunk_floats(down_)),
          threads_, operand_values(params_)};
}

Index WinogradConvolution::scratch_floats() const { return shared_floats() + own_parts().floats(); }

winograd::Points WinogradConvolution::slab_points(float* chunk, const Axis& axis, Index group,
                                                  Index slab) const {
  return {chunk + (group * axis.slabs + slab) * points_ * axis.matrix_floats, axis.step,
          axis.matrix_floats};
}

void WinogradConvolution::transform_tiles(Step step, const winograd::Tiling& tiling,
                                          winograd::Values image, const Axis& axis, Index group,
                                          Index slab, Tiles tiles, winograd::Points points,
                                          Epilogue epilogue) const {
  axis.for_parts(slab, [&](Index layer, Index channel, Index width, Index at) {
    std::array<Place, kPlacesAtOnce> places;
    for (Index first = 0; first < tiles.count; first += kPlacesAtOnce) {
      const Index count = std::min(kPlacesAtOnce, tiles.count - first);
      for (Index i = 0; i < count; ++i) places[i] = tiling.place(tiles.first + first + i, layer);
      transform_({step,
                  form_,
                  tiling.pixels(image + group * axis.channels + channel),
                  places.data(),
                  count,
                  {points.values + first * points.row_stride + at, points.row_stride,
                   points.matrix_stride},
                  width,
                  epilogue.from(group * axis.channels + channel)});
    }
  });
}

void WinogradConvolution::transform_chunk(Step step, const winograd::Tiling& tiling,
                                          winograd::Values image, const Axis& axis, Tiles chunk,
                                          float* to) const {
  // Threads divide the tiles, as they divide the pixels in the ops before.
  parallel_ranges(chunk.count, shares_tiles_ ? kMaxElements : 0, [&](Index first, Index end) {
    for (Index item = 0; item < groups_ * axis.slabs; ++item) {
      winograd::Points points = slab_points(to, axis, 0, item);
      points.values += first * points.row_stride;
      transform_tiles(step, tiling, image, axis, item / axis.slabs, item % axis.slabs,
                      {chunk.first + first, end - first}, points);
    }
  });
}

void WinogradConvolution::transform_filters(float* w, const Block& block, float* to) const {
  const Index taps = kernel_ * kernel_;
  const Index channels = params_.w[1];
  const Index length = down_.layers * taps * channels;
  const Index columns = across_.width(block.across);
  const Index first_column = block.across * across_.step;
  float* filters = w + block.group * params_.w[0] / groups_ * length;
  std::array<Place, kLine> places;
  down_.for_parts(block.down, [&](Index layer, Index first_k, Index depth, Index at) {
    for (Index k = 0; k < depth; k += kLine) {
      const Index count = std::min(kLine, depth - k);
      float* points = to + (at + k) * across_.step;
      if (params_.direction == Direction::data) {
        for (Index i = 0; i < count; ++i)
          places[i] = {(first_k + k + i) * length + ((down_.layers - layer) * taps - 1) * channels +
                       first_column};
        transform_({Step::from_filter,
                    form_,
                    {{filters}, -kernel_ * channels, -channels},
                    places.data(),
                    count,
                    {points, across_.step, block_floats_},
                    columns});
        continue;
      }
      constexpr Index kTapFloats = kLine * kLine;
      alignas(compiler::kAlignment) std::array<float, 49 * kTapFloats> turned;
      for (Index i = 0; i < count; ++i) places[i] = {i * kLine};
      for (Index column = 0; column < columns; column += kLine) {
        const Index width = std::min(kLine, columns - column);
        const float* from =
            filters + (first_column + column) * length + layer * taps * channels + first_k + k;
        for (Index tap = 0; tap < taps; ++tap)
          tiles_kernel_->transpose({from + tap * channels, length}, width, count,
                                   &turned[tap * kTapFloats], kLine);
        transform_({Step::from_filter,
                    form_,
                    {{turned.data()}, kernel_ * kTapFloats, kTapFloats},
                    places.data(),
                    count,
                    {points + column, across_.step, block_floats_},
                    width});
      }
    }
  });
}

void WinogradConvolution::pack(float* w, float* packed) const {
  parallel_for(blocks(), packed_floats(), [&](Index number) {
    transform_filters(w, block(number), packed + number * points_ * block_floats_);
  });
}

// Computes one slab of the results of a chunk. `column` counts slabs through all the groups.
void WinogradConvolution::multiply_columns(const FloatOperands& operands, Tiles chunk, float* in,
                                           Index column, float* own, Lookahead& ahead) const {
  const winograd::Points sums = slab_points(own, across_, 0, 0);
  for (Index number = column * down_.slabs; number < (column + 1) * down_.slabs; ++number) {
    const Block at = block(number);
    float* w = packs_whole() ? operands.w + number * points_ * block_floats_
                             : own + points_ * across_.matrix_floats;
    if (!packs_whole()) transform_filters(operands.w, at, w);
    const winograd::Points a = slab_points(in, down_, at.group, at.down);
    for (Index point = 0; point < points_; ++point) {
      tiles_kernel_->multiply(
          {.size = {chunk.count, across_.width(at.across), down_.width(at.down)},
           .a = a.values + point * a.matrix_stride,
           .a_rows = {a.row_stride},
           .a_depths = {1},
           .b = w + point * block_floats_,
           .y = sums.values + point * sums.matrix_stride,
           .y_rows = {sums.row_stride},
           .adds = at.down > 0,
           .b_stride = across_.step,
           .ahead = &ahead});
    }
  }
  transform_tiles(Step::to_result, results_, results_in(operands), across_, column / across_.slabs,
                  column % across_.slabs, chunk, sums, {operands.bias, params_.rectifies});
}

void WinogradConvolution::clear_blanks(const FloatOperands& operands, Tiles tiles) const {
  if (!params_.makes_activations()) return;
  const Index channels = down_.channels / merged_;
  const Index filters = across_.channels / merged_;
  const winograd::Windows all = winograd::all_windows(form_);
  for (Index tile = tiles.first; tile < tiles.first + tiles.count; ++tile) {
    const Place first_layer = squares_.place(tile);
    for (Index group = 0; group < groups_ * merged_; ++group) {
      winograd::Windows blank = all;
      for (Index layer = 0; layer < down_.layers && blank != 0; ++layer) {
        blank = winograd::keep_blank_windows(
            blank, squares_.pixels(squares_in(operands) + group * channels),
            layer == 0 ? first_layer : squares_.place(tile, layer), form_, channels);
      }
      if (blank == 0) continue;
      winograd::clear_windows(blank, results_.pixels(results_in(operands) + group * filters),
                              results_.place(tile), filters,
                              Epilogue{operands.bias, params_.rectifies}.from(group * filters));
    }
  }
}

// `chunk` has the points of the gradient of y, and then those of x.
void WinogradConvolution::multiply_block(const Block& block, Index tiles, float* chunk, float* sums,
                                         bool adds, Lookahead& ahead) const {
  const winograd::Points a = slab_points(chunk, down_, block.group, block.down);
  const winograd::Points b =
      slab_points(chunk + chunk_floats(down_), across_, block.group, block.across);
  for (Index point = 0; point < points_; ++point) {
    tiles_kernel_->multiply({.size = {down_.width(block.down), across_.width(block.across), tiles},
                             .a = a.values + point * a.matrix_stride,
                             .a_rows = {1},
                             .a_depths = {a.row_stride},
                             .b = b.values + point * b.matrix_stride,
                             .y = sums + point * block_floats_,
                             .y_rows = {across_.step},
                             .adds = adds,
                             .b_stride = b.row_stride,
                             .ahead = &ahead});
  }
}

void WinogradConvolution::store_filters(float* dw, const Block& block, float* sums,
                                        bool adds) const {
  const Index layer_floats = kernel_ * kernel_ * across_.channels;
  const Index first_filter = block.group * down_.channels + block.down * down_.step;
  across_.for_parts(block.across, [&](Index layer, Index channel, Index width, Index at) {
    std::array<Place, winograd::kMostChannels> places;
    for (Index i = 0; i < down_.width(block.down); ++i)
      places[i] = {((first_filter + i) * across_.layers + layer) * layer_floats + channel};
    transform_({.step = Step::to_filter,
                .form = form_,
                .pixels = {{dw}, kernel_ * across_.channels, across_.channels},
                .places = places.data(),
                .count = down_.width(block.down),
                .points = {sums + at, across_.step, block_floats_},
                .channels = width,
                .adds = adds});
  });
}

void WinogradConvolution::transform_operands(const FloatOperands& operands, Tiles chunk,
                                             float* to) const {
  if (!sums_filters())
    return transform_chunk(Step::from_image, squares_, squares_in(operands), down_, chunk, to);
  transform_chunk(Step::from_result, results_, results_in(operands), down_, chunk, to);
  transform_chunk(Step::from_image, squares_, squares_in(operands), across_, chunk,
                  to + chunk_floats(down_));
}

void WinogradConvolution::run_own_tiles(const FloatOperands& operands, Tiles tiles,
                                        float* own) const {
  const winograd::Values results = results_in(operands);
  const winograd::Values squares = squares_in(operands);
  const Feed result_feed = sums_filters() ? operands.neighbours.feed : Feed();
  const Feed square_feed = sums_filters() ? Feed() : operands.neighbours.feed;
  const Index end = tiles.first + tiles.count;
  float* points = own + (sums_filters() ? packed_floats() : points_ * across_.matrix_floats);
  Progress progress(operands.neighbours.followers, results_.next_line_start(tiles.first),
                    results_.line_start(end));
  Lookahead ahead;
  for (Index first = tiles.first; first < end; first += chunk_tiles_) {
    const Tiles chunk{first, std::min(chunk_tiles_, end - first)};
    const Tiles next{first + chunk.count, std::min(chunk_tiles_, end - first - chunk.count)};
    results_.need(results, result_feed, first, chunk.count, 1, form_.tile());
    squares_.need(squares, square_feed, first, chunk.count, params_.w[2], form_.side);
    transform_operands(operands, chunk, points);
    ahead.clear();
    results_.look_ahead(results, result_feed, next.first, next.count, 1, ahead);
    progress.look_ahead(results_.line_start(first), results_.line_start(next.first), ahead);
    squares_.look_ahead(squares, square_feed, next.first, next.count, params_.w[2], ahead);
    ahead.spread_over(blocks() * points_ *
                      tiles_kernel_->rounds({chunk.count, across_.step, down_.step}));
    if (sums_filters()) {
      for (Index number = 0; number < blocks(); ++number)
        multiply_block(block(number), chunk.count, points, own + number * points_ * block_floats_,
                       first > tiles.first, ahead);
      continue;
    }
    for (Index column = 0; column < groups_ * across_.slabs; ++column)
      multiply_columns(operands, chunk, points, column, own, ahead);
    clear_blanks(operands, chunk);
    progress.reach(results_.line_start(next.first));
  }
}

void WinogradConvolution::run_shared_tiles(const FloatOperands& operands, float* points,
                                           float* own) const {
  const Tiles all{0, results_.count()};
  transform_operands(operands, all, points);
  const Index items = sums_filters() ? blocks() : groups_ * across_.slabs;
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    float* sums = own_parts().of(thread, own);
    Lookahead ahead;
    for (Index item = items * thread / threads_; item < items * (thread + 1) / threads_; ++item) {
      if (sums_filters()) {
        multiply_block(block(item), all.count, points, sums, false, ahead);
        store_filters(operands.w, block(item), sums, false);
      } else {
        multiply_columns(operands, all, points, item, sums, ahead);
      }
    }
  });
  if (!params_.makes_activations()) return;
  parallel_ranges(all.count, all.count * groups_ * merged_ * 64, [&](Index first, Index end) {
    clear_blanks(operands, {first, end - first});
  });
}

void WinogradConvolution::run(FloatOperands operands, float* scratch) const {
  float* own = scratch + shared_floats();
  if (shares_tiles_) return run_shared_tiles(operands, scratch, own);
  if (shared_floats() > 0) pack(std::exchange(operands.w, scratch), scratch);
  const Index tiles = results_.count();
  const Index teams = std::min(threads_, tiles);
  parallel_for(teams, kMaxElements, [&](Index thread) {
    const Index first = tiles * thread / teams;
    run_own_tiles(operands, {first, tiles * (thread + 1) / teams - first},
                  own_parts().of(thread, own));
  });
  if (!sums_filters()) return;
  parallel_for(blocks(), packed_floats(), [&](Index number) {
    for (Index thread = 0; thread < teams; ++thread)
      store_filters(operands.w, block(number),
                    own_parts().of(thread, own) + number * points_ * block_floats_, thread > 0);
  });
}

}  // namespace learner::backend::cpu
