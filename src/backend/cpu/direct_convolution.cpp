#include "backend/cpu/direct_convolution.hpp"

#include <utility>

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {

using compiler::ElementType;

namespace {

using ops::Bf16;
using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;

constexpr Index kChunkRows = 192;

bool pairs_channels(const Params& params) {
  return params.types.operands == ElementType::bf16 && params.direction == Direction::forward;
}

Params as_matmuls_see_it(Params params) {
  if (!pairs_channels(params)) return params;
  params.x[1] = divide_up<Index>(params.x[1], 2);
  params.w[1] = divide_up<Index>(params.w[1], 2);
  return params;
}

Index evened_floats(const Shape& shape) {
  return aligned_floats(element_count(shape) / shape[1] * divide_up<Index>(shape[1], 2));
}

// Copies a tensor of bf16, with one more channel of zeros.
float* add_channel(const float* from, const Shape& shape, float* to) {
  const Index channels = shape[1];
  const Index pixels = element_count(shape) / channels;
  const auto* source = reinterpret_cast<const Bf16*>(from);
  auto* copy = reinterpret_cast<Bf16*>(to);
  parallel_for(pixels, pixels * channels, [=](Index pixel) {
    for (Index c = 0; c <= channels; ++c)
      copy[pixel * (channels + 1) + c] = c < channels ? source[pixel * channels + c] : Bf16{};
  });
  return to;
}

}  // namespace

Patches::Patches(const ops::Convolution::Params& params)
    : x_(params.x),
      y_(params.y),
      stride_(params.window.stride),
      pad_(params.window.pad),
      height_(x_[2] + 2 * pad_[0]),
      width_(x_[3] + 2 * pad_[1]),
      is_padded_(pad_[0] + pad_[1] > 0),
      count_(element_count(y_) / y_[1]),
      run_length_(params.window.groups == 1 && params.window.dilation[1] == 1
                      ? params.w[3] * params.w[1]
                      : params.w[1]),
      images_at_once_(std::min(x_[0], divide_up(kChunkRows, y_[2] * y_[3]))) {
  const Shape& dilation = params.window.dilation;
  for (Index i = 0; i < element_count(params.w, 1, 4); ++i) {
    const Index tap = i / params.w[1];
    const Index pixel = tap / params.w[3] * dilation[0] * width_ + tap % params.w[3] * dilation[1];
    offsets_.push_back(pixel * x_[1] + i % params.w[1]);
  }
}

Index Patches::padded_values(Index patches) const {
  const Index lines = patches / y_[3] + 2;
  const Index spanned = lines * stride_[0] +
                        (lines / y_[2] + 1) * (height_ - (y_[2] - 1) * stride_[0]) +
                        offsets_.back() / line_values() + 1;
  return is_padded_ ? std::min(images_at_once_ * height_, spanned) * line_values() : 0;
}

bool DirectConvolution::can_run(const Params& params) {
  if (params.w.size() != 4 || params.direction == Direction::weights) return false;
  if (params.types.operands != ElementType::bf16) return true;
  if (params.direction == Direction::data) return params.w[0] / params.window.groups % 2 == 0;
  return params.w[1] % 2 == 0 || params.window.groups == 1;
}

bool DirectConvolution::pays_off(const Params& params, int threads) {
  if (!can_run(params)) return false;
  const Index filters = params.w[0] / params.window.groups;
  const bool lacks_images = params.direction == Direction::data && params.x[0] < threads;
  if (filters < 8 || lacks_images) return false;
  if (params.types.operands != ElementType::bf16) return true;
  // In bf16 oneDNN is near the limit, unless it has to pad the channels, or to pack the filters for
  // few pixels. It has a kernel of its own for the forward pass of a first layer.
  constexpr Index kFewPixels = 1024;
  if (!params.has_packed_filters && element_count(params.y) / params.y[1] <= kFewPixels)
    return true;
  const bool is_on_pixels = params.direction == Direction::forward && params.x[1] <= 3;
  return params.w[2] * params.w[3] > 1 &&
         (filters % 16 != 0 || (params.w[1] % 16 != 0 && !is_on_pixels));
}

DirectConvolution::DirectConvolution(Params params, int threads, InstructionSet instructions)
    : params_(std::move(params)),
      kernel_(&tile_kernel(instructions)),
      threads_(threads),
      has_pairs_(params_.types.operands == ElementType::bf16),
      writes_bf16_(params_.types.result == ElementType::bf16),
      is_tiled_(params_.window.dilation == Shape{1, 1} &&
                params_.window.stride == Shape{params_.w[2], params_.w[3]} &&
                params_.window.pad == Shape{0, 0} && params_.x[2] % params_.w[2] == 0 &&
                params_.x[3] % params_.w[3] == 0),
      groups_(params_.window.groups),
      filters_(params_.w[0] / groups_),
      channels_(as_matmuls_see_it(params_).w[1]),
      patches_(as_matmuls_see_it(params_)) {
  if (params_.direction == Direction::forward) {
    // With few pixels, it is the filters that no two threads should both read.
    divides_filters_ =
        !writes_bf16_ && 2 * patches_.count() < filters_ && filters_ >= threads_ * kernel_->panel;
    image_floats_ = aligned_floats(
        patches_.padded_values(divide_up(patches_.count(), divides_filters_ ? 1 : threads_)));
    filter_floats_ = groups_ * kernel_->packed_floats(patches_.length(), filters_);
    if (has_pairs_ && params_.w[1] % 2 != 0) {
      evened_image_floats_ = evened_floats(params_.x);
      evened_filter_floats_ = evened_floats(params_.w);
    }
    if (writes_bf16_) sums_floats_ = aligned_floats(kChunkRows * params_.y[1]);
  } else {
    const Index run = patches_.run_length();
    filter_floats_ = groups_ * (patches_.length() / run) *
                     kernel_->packed_floats(has_pairs_ ? filters_ / 2 : filters_, run);
    if (writes_bf16_ || patches_.is_padded())
      image_floats_ = aligned_floats(patches_.images_at_once() * patches_.image_values());
  }
}

Index DirectConvolution::scratch_floats() const {
  return (params_.has_packed_filters ? 0 : packed_floats()) + evened_image_floats_ +
         own_parts().floats();
}

void DirectConvolution::pack(const float* w, float* packed) const {
  if (params_.direction == Direction::data) return pack_runs(w, packed);
  if (evened_filter_floats_ > 0)
    w = add_channel(w, params_.w, packed + aligned_floats(filter_floats_));
  const Index length = patches_.length();
  const Index panel = kernel_->panel;
  const Index panels = divide_up(filters_, panel);
  parallel_for(groups_ * panels, filter_floats_, [&](Index item) {
    const Index first = item % panels * panel;
    kernel_->pack({w + (item / panels * filters_ + first) * length, length, true}, length,
                  std::min(panel, filters_ - first), packed + item * panel * length);
  });
}

void DirectConvolution::convolve(const FloatOperands& operands, Index thread, float* own) const {
  const Index length = patches_.length();
  const Index width = params_.y[1];
  const auto filter_cut = [&](Index i) {
    return std::min(filters_, round_up(filters_ * i / threads_, kernel_->panel));
  };
  const Index first_filter = divides_filters_ ? filter_cut(thread) : 0;
  const Index filters = divides_filters_ ? filter_cut(thread + 1) - first_filter : filters_;
  const Index begin = divides_filters_ ? 0 : patches_.count() * thread / threads_;
  const Index end =
      divides_filters_ ? patches_.count() : patches_.count() * (thread + 1) / threads_;
  Progress progress(divides_filters_ ? nullptr : operands.neighbours.followers, begin, end);
  Lookahead ahead;
  const auto convolve_chunk = [&](Index first, Index count, Offsets corners, const float* x) {
    float* sums = writes_bf16_ ? own + image_floats_ : operands.y + first * width;
    // Sums that are rounded to bf16 reach y only after the matmuls.
    writes_bf16_ ? ahead.add(reinterpret_cast<Bf16*>(operands.y) + first * width,
                             count * width * Index{sizeof(Bf16)})
                 : ahead.add(sums + count * width, count * width * Index{sizeof(float)});
    progress.look_ahead(first, first + count, ahead);
    ahead.spread_over(groups_ * kernel_->rounds({count, filters, length}));
    for (Index g = 0; g < groups_; ++g) {
      kernel_->multiply(
          {.size = {count, filters, length},
           .a = x + g * channels_,
           .a_rows = corners,
           .a_depths = {.table = patches_.offsets().data()},
           .b = operands.w + g * kernel_->packed_floats(length, filters_) + first_filter * length,
           .y = sums + g * filters_ + first_filter,
           .y_rows = {width},
           .epilogue = Epilogue{operands.bias, params_.rectifies}.from(g * filters_ + first_filter),
           .has_pairs = has_pairs_,
           .ahead = &ahead});
    }
    if (writes_bf16_)
      kernel_->to_bf16(sums, count * width, reinterpret_cast<Bf16*>(operands.y) + first * width);
    progress.reach(first + count);
  };
  if (filters > 0)
    patches_.for_padded_chunks(operands.x, operands.neighbours.feed, own, begin, end,
                               patches_.chunk(kChunkRows), ahead, convolve_chunk);
}

// A matrix for each run of each group, with a row for each filter.
void DirectConvolution::pack_runs(const float* w, float* packed) const {
  const Index length = patches_.length();
  const Index run = patches_.run_length();
  const Index runs = length / run;
  const Index panel = kernel_->panel;
  parallel_for(groups_ * runs, filter_floats_, [&](Index item) {
    const Index start = item / runs * filters_ * length + item % runs * run;
    float* to = packed + item * (filter_floats_ / (groups_ * runs));
    if (!has_pairs_) return kernel_->pack({w + start, length}, filters_, run, to);
    for (Index first = 0; first < run; first += panel) {
      kernel_->pair_rows({reinterpret_cast<const Bf16*>(w) + start + first,
                          {length},
                          filters_,
                          std::min(panel, run - first)},
                         to + first * filters_ / 2, panel);
    }
  });
}

void DirectConvolution::add_to_patches(const float* dy, const float* packed, Index count,
                                       Offsets corners, float* dx, Lookahead& ahead) const {
  const Index depth = has_pairs_ ? filters_ / 2 : filters_;
  // A load that overlaps a recent store stalls, so neighbours take different tiles.
  std::array<Index, kChunkRows> rows;
  std::array<Index, kChunkRows> patches;
  const Index step = divide_up<Index>(count, kTileRows);
  for (Index start = 0, i = 0; start < step; ++start) {
    for (Index pixel = start; pixel < count; pixel += step, ++i) {
      rows[i] = pixel * groups_ * depth;
      patches[i] = corners[pixel];
    }
  }
  const Index run = patches_.run_length();
  const Index runs = patches_.length() / run;
  ahead.spread_over(groups_ * runs * kernel_->rounds({count, run, depth}));
  for (Index item = 0; item < groups_ * runs; ++item) {
    kernel_->multiply({.size = {count, run, depth},
                       .a = dy + item / runs * depth,
                       .a_rows = {.table = rows.data()},
                       .a_depths = {1},
                       .b = packed + item * kernel_->packed_floats(depth, run),
                       .y = dx + item / runs * channels_ + patches_.offsets()[item % runs * run],
                       .y_rows = {.table = patches.data()},
                       .adds = !is_tiled_,
                       .has_pairs = has_pairs_,
                       .ahead = &ahead});
  }
}

// Each pixel of dy adds to its patch of dx. Patches overlap, so a thread takes whole images.
void DirectConvolution::find_data_gradient(const FloatOperands& operands, Index thread,
                                           float* own) const {
  const Index image_pixels = patches_.count() / params_.x[0];
  const Index dy_floats = has_pairs_ ? params_.y[1] / 2 : params_.y[1];
  const Index reach = patches_.offsets().back() + (groups_ - 1) * channels_ + 1;
  const Index height = params_.x[2];
  const Index inside = params_.x[3] * params_.x[1];
  const Index last = params_.x[0] * (thread + 1) / threads_;
  Index line = params_.x[0] * thread / threads_ * height;
  Progress progress(operands.neighbours.followers, line * params_.x[3],
                    last * height * params_.x[3]);
  Lookahead ahead;
  while (line < last * height) {
    const Index begin = line / height;
    const Index end = std::min(last, begin + patches_.images_at_once());
    const Index origin = begin * patches_.image_values();
    float* sums = image_floats_ > 0 ? own : operands.x + origin;
    Index cleared = 0;
    const auto clear_until = [&](Index until) {
      if (!is_tiled_ && until > cleared)
        std::fill(sums + std::exchange(cleared, until), sums + until, 0.0F);
    };
    // Hands on the lines that end before this offset, to which no later patch adds.
    const auto finish_before = [&](Index offset) {
      for (; line < end * height && patches_.start_of_line(line) - origin + inside <= offset;
           ++line) {
        const float* from = sums + patches_.start_of_line(line) - origin;
        if (writes_bf16_)
          kernel_->to_bf16(from, inside, reinterpret_cast<Bf16*>(operands.x) + line * inside);
        if (!writes_bf16_ && image_floats_ > 0)
          std::copy_n(from, inside, operands.x + line * inside);
      }
      progress.reach(line * params_.x[3]);
    };
    patches_.for_chunks(
        begin * image_pixels, end * image_pixels, patches_.chunk(kChunkRows), origin,
        [&](Index first, Index count, Offsets corners) {
          // Just ahead of the sums, so that they find it in the cache.
          clear_until(corners[count - 1] + reach);
          const Index pixels = count * height * params_.x[3] / image_pixels;
          ahead.clear();
          const Index value_bytes = writes_bf16_ ? sizeof(Bf16) : sizeof(float);
          ahead.add(reinterpret_cast<std::byte*>(operands.x) + line * inside * value_bytes,
                    pixels * params_.x[1] * value_bytes);
          progress.look_ahead(line * params_.x[3], line * params_.x[3] + pixels, ahead);
          ahead.add(operands.y + (first + count) * dy_floats,
                    count * dy_floats * Index{sizeof(float)});
          add_to_patches(operands.y + first * dy_floats, operands.w, count, corners, sums, ahead);
          finish_before(corners[count - 1]);
        });
    clear_until((end - begin) * patches_.image_values());
    finish_before(kMaxElements);
  }
}

void DirectConvolution::run(FloatOperands operands, float* scratch) const {
  if (!params_.has_packed_filters) {
    pack(std::exchange(operands.w, scratch), scratch);
    scratch += packed_floats();
  }
  if (evened_image_floats_ > 0) operands.x = add_channel(operands.x, params_.x, scratch);
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    float* own = own_parts().of(thread, scratch + evened_image_floats_);
    params_.direction == Direction::data ? find_data_gradient(operands, thread, own)
                                         : convolve(operands, thread, own);
  });
}

}  // namespace learner::backend::cpu
