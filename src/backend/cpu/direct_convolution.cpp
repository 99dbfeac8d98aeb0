#include "backend/cpu/direct_convolution.hpp"

#include "backend/cpu/patches.hpp"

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
                      : params.w[1]) {
  const Shape& dilation = params.window.dilation;
  for (Index i = 0; i < element_count(params.w, 1, 4); ++i) {
    const Index tap = i / params.w[1];
    const Index pixel = tap / params.w[3] * dilation[0] * width_ + tap % params.w[3] * dilation[1];
    offsets_.push_back(pixel * x_[1] + i % params.w[1]);
  }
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
  if (filters < 8 || lacks_images || params.w[2] * params.w[3] == 1) return false;
  // oneDNN has a kernel of its own for the forward pass of a first layer.
  const bool is_on_pixels = params.direction == Direction::forward && params.x[1] <= 3;
  if (best_instruction_set() != InstructionSet::avx512) return !is_on_pixels;
  // With AVX-512 it is near the limit, unless it has to pad the channels.
  return filters % 16 != 0 || (params.w[1] % 16 != 0 && !is_on_pixels);
}

DirectConvolution::DirectConvolution(Params params, int threads, InstructionSet instructions)
    : params_(std::move(params)),
      kernel_(&tile_kernel(instructions)),
      threads_(threads),
      has_pairs_(params_.types.operands == ElementType::bf16),
      writes_bf16_(params_.types.result == ElementType::bf16),
      groups_(params_.window.groups),
      filters_(params_.w[0] / groups_),
      channels_(as_matmuls_see_it(params_).w[1]),
      patches_(as_matmuls_see_it(params_)),
      image_floats_(aligned_floats(patches_.padded_values())) {
  if (params_.direction == Direction::forward) {
    filter_floats_ = groups_ * kernel_->packed_floats(patches_.length(), filters_);
    if (has_pairs_ && params_.w[1] % 2 != 0)
      evened_floats_ = evened_floats(params_.x) + evened_floats(params_.w);
    if (writes_bf16_) own_floats_ = aligned_floats(kChunkRows * params_.y[1]);
  } else {
    const Index run = patches_.run_length();
    filter_floats_ = groups_ * (patches_.length() / run) *
                     kernel_->packed_floats(has_pairs_ ? filters_ / 2 : filters_, run);
    if (writes_bf16_) image_floats_ = aligned_floats(params_.x[0] * patches_.image_values());
  }
}

Index DirectConvolution::scratch_floats() const {
  return image_floats_ + aligned_floats(filter_floats_) + evened_floats_ + threads_ * own_floats_;
}

FloatOperands DirectConvolution::with_even_channels(FloatOperands operands, float* copies) const {
  if (evened_floats_ == 0) return operands;
  operands.x = add_channel(operands.x, params_.x, copies);
  operands.w = add_channel(operands.w, params_.w, copies + evened_floats(params_.x));
  return operands;
}

void DirectConvolution::convolve(const FloatOperands& operands, const Scratch& scratch) const {
  const float* x = patches_.padded<float>(operands.x, scratch.image);
  const Index length = patches_.length();
  const Index panel = kernel_->panel;
  const Index panels = divide_up(filters_, panel);
  parallel_for(groups_ * panels, filter_floats_, [&](Index item) {
    const Index first = item % panels * panel;
    kernel_->pack({operands.w + (item / panels * filters_ + first) * length, length, true}, length,
                  std::min(panel, filters_ - first), scratch.filters + item * panel * length);
  });
  const Epilogue epilogue{operands.bias, params_.rectifies};
  const Index pixels = patches_.count();
  const Index width = params_.y[1];
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    const auto convolve_chunk = [&](Index first, Index count, Offsets corners) {
      float* sums = writes_bf16_ ? scratch.own + thread * own_floats_ : operands.y + first * width;
      for (Index g = 0; g < groups_; ++g) {
        kernel_->multiply({.size = {count, filters_, length},
                           .a = x + g * channels_,
                           .a_rows = corners,
                           .a_depths = {.table = patches_.offsets().data()},
                           .b = scratch.filters + g * panels * panel * length,
                           .y = sums + g * filters_,
                           .y_rows = {width},
                           .epilogue = epilogue.from(g * filters_),
                           .has_pairs = has_pairs_});
      }
      if (writes_bf16_)
        kernel_->to_bf16(sums, count * width, reinterpret_cast<Bf16*>(operands.y) + first * width);
    };
    patches_.for_chunks(pixels * thread / threads_, pixels * (thread + 1) / threads_, kChunkRows,
                        convolve_chunk);
  });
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
                                       Offsets corners, float* dx) const {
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
  for (Index item = 0; item < groups_ * runs; ++item) {
    kernel_->multiply({.size = {count, run, depth},
                       .a = dy + item / runs * depth,
                       .a_rows = {.table = rows.data()},
                       .a_depths = {1},
                       .b = packed + item * kernel_->packed_floats(depth, run),
                       .y = dx + item / runs * channels_ + patches_.offsets()[item % runs * run],
                       .y_rows = {.table = patches.data()},
                       .adds = true,
                       .has_pairs = has_pairs_});
  }
}

// Each pixel of dy adds to its patch of dx. Patches overlap, so a thread takes whole images.
void DirectConvolution::find_data_gradient(const FloatOperands& operands,
                                           const Scratch& scratch) const {
  pack_runs(operands.w, scratch.filters);
  float* dx = image_floats_ > 0 ? scratch.image : operands.x;
  const Index image_pixels = patches_.count() / params_.x[0];
  const Index dy_floats = has_pairs_ ? params_.y[1] / 2 : params_.y[1];
  const Index reach = patches_.offsets().back() + (groups_ - 1) * channels_ + 1;
  const Index inside = params_.x[3] * params_.x[1];
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    const Index begin = params_.x[0] * thread / threads_;
    const Index end = params_.x[0] * (thread + 1) / threads_;
    float* cleared = dx + begin * patches_.image_values();
    const auto clear_until = [&](float* until) {
      if (until > cleared) cleared = std::fill_n(cleared, until - cleared, 0.0F);
    };
    patches_.for_chunks(begin * image_pixels, end * image_pixels, kChunkRows,
                        [&](Index first, Index count, Offsets corners) {
                          // Just ahead of the sums, so that they find it in the cache.
                          clear_until(dx + corners[count - 1] + reach);
                          add_to_patches(operands.y + first * dy_floats, scratch.filters, count,
                                         corners, dx);
                        });
    clear_until(dx + end * patches_.image_values());
    for (Index line = begin * params_.x[2]; dx != operands.x && line < end * params_.x[2]; ++line) {
      const float* sums = dx + patches_.start_of_line(line);
      if (writes_bf16_) {
        kernel_->to_bf16(sums, inside, reinterpret_cast<Bf16*>(operands.x) + line * inside);
      } else {
        std::copy_n(sums, inside, operands.x + line * inside);
      }
    }
  });
}

void DirectConvolution::run(const FloatOperands& operands, float* scratch) const {
  float* evened = scratch + image_floats_ + aligned_floats(filter_floats_);
  const Scratch parts{scratch, scratch + image_floats_, evened, evened + evened_floats_};
  if (params_.direction == Direction::data) return find_data_gradient(operands, parts);
  convolve(with_even_channels(operands, evened), parts);
}

}  // namespace learner::backend::cpu
