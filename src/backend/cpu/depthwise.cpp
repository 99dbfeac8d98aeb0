#include "backend/cpu/depthwise.hpp"

#include <array>
#include <tuple>
#include <utility>

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

using Direction = ops::Convolution::Direction;

std::array<RunDepthwiseLine, kInstructionSets> depthwise_kernels;

}  // namespace

bool add_depthwise_kernel(InstructionSet instructions, RunDepthwiseLine run) {
  depthwise_kernels.at(static_cast<std::size_t>(instructions)) = run;
  return true;
}

bool DepthwiseConvolution::can_run(const ops::Convolution::Params& params,
                                   InstructionSet instructions) {
  return params.w.size() == 4 && params.window.groups > 1 && params.x[1] == params.y[1] &&
         tile_kernel(instructions).lanes % params.w[1] == 0 &&
         (params.direction != Direction::weights ||
          params.types.result == compiler::ElementType::f32);
}

DepthwiseConvolution::DepthwiseConvolution(ops::Convolution::Params params, int threads,
                                           InstructionSet instructions)
    : params_(std::move(params)),
      kernel_(depthwise_kernels.at(static_cast<std::size_t>(instructions))),
      tiles_(&tile_kernel(instructions)),
      is_backward_(params_.direction == Direction::data),
      source_(is_backward_ ? params_.y : params_.x),
      result_(is_backward_ ? params_.x : params_.y),
      threads_(std::min<Index>(threads, result_[0] * result_[2])),
      channels_(params_.w[0]),
      group_(params_.w[1]),
      taps_(params_.w[2] * params_.w[3]),
      step_(staggered(channels_)) {
  for (Index line = 0; line < result_[2]; ++line) {
    of_lines_.push_back(reaches(0, line));
    std::erase_if(of_lines_.back(), [&](const Reach& reach) {
      return reach.source < 0 || reach.source >= source_[2];
    });
  }
  const Index phases = is_backward_ ? params_.window.stride[1] : 1;
  for (Index column = 0; column < std::min(phases, result_[3]); ++column)
    phases_.push_back(phase_at(column));
}

DepthwiseConvolution::Phase DepthwiseConvolution::phase_at(Index column) const {
  std::vector<Reach> taps = reaches(1, column);
  if (is_backward_) std::ranges::reverse(taps);
  const Index stride = is_backward_ ? 1 : params_.window.stride[1];
  const DepthwiseLine::Form whole{static_cast<int>(taps.size()), static_cast<int>(stride)};
  if (taps.size() > 1 && taps[1].source == taps[0].source + 1 &&
      (group_ == 1 || whole.taps <= DepthwiseLine::kMostTapsOfGroups) &&
      std::ranges::count(DepthwiseLine::kForms, whole) > 0)
    return {whole, taps[1].tap - taps[0].tap, 1, {taps[0]}};
  return {{1, 1}, 0, stride, taps};
}

std::vector<DepthwiseConvolution::Reach> DepthwiseConvolution::reaches(std::size_t axis,
                                                                       Index position) const {
  const Index stride = params_.window.stride[axis];
  std::vector<Reach> all;
  for (Index tap = 0; tap < params_.w[2 + axis]; ++tap) {
    const Index offset = tap * params_.window.dilation[axis] - params_.window.pad[axis];
    if (!is_backward_) {
      all.push_back({tap, position * stride + offset});
    } else if ((position - offset) % stride == 0) {
      all.push_back({tap, (position - offset) / stride});
    }
  }
  return all;
}

// Calls visit(offset in the layer's filters, offset in the packed ones) for each weight.
template <class Visit>
void DepthwiseConvolution::for_weights(const Visit& given) const {
  parallel_ranges(group_, 4 * packed_floats(), [&](Index first, Index end) {
    const Visit visit = given;
    const auto [taps, group, step] = std::tuple{taps_, group_, step_};
    for (Index partner = first; partner < end; ++partner) {
      for (Index source = 0; source < channels_; ++source) {
        const Index result = source ^ partner;
        const Index start = is_backward_ ? source * taps * group + (result & (group - 1))
                                         : result * taps * group + (source & (group - 1));
        for (Index tap = 0; tap < taps; ++tap)
          visit(start + tap * group, (partner * taps + tap) * step + source);
      }
    }
  });
}

void DepthwiseConvolution::pack(const float* w, float* packed) const {
  if (reads_bf16()) {
    const auto* halves = reinterpret_cast<const ops::Bf16*>(w);
    return for_weights([=](Index from, Index to) { packed[to] = ops::to_float(halves[from]); });
  }
  if (group_ == 1) return tiles_->transpose({w, taps_}, channels_, taps_, packed, step_);
  for_weights([=](Index from, Index to) { packed[to] = w[from]; });
}

void DepthwiseConvolution::run_lines(const FloatOperands& operands, Index first, Index end) const {
  const bool is_bf16 =
      (is_backward_ ? params_.x_type() : params_.y_type()) == compiler::ElementType::bf16;
  const Index width = result_[3];
  const Index value_bytes = is_bf16 ? 2 : 4;
  const Index line_bytes = width * channels_ * value_bytes;
  const Index source_bytes = source_[3] * channels_ * (reads_bf16() ? 2 : 4);
  const Index phases = is_backward_ ? params_.window.stride[1] : 1;
  const auto* source = reinterpret_cast<std::byte*>(is_backward_ ? operands.y : operands.x);
  auto* result = reinterpret_cast<std::byte*>(is_backward_ ? operands.x : operands.y);
  std::vector<DepthwiseLine::Run> runs(taps_);
  const Feed source_feed = sums_filters() ? Feed() : operands.neighbours.feed;
  const Feed result_feed = sums_filters() ? operands.neighbours.feed : Feed();
  Progress progress(operands.neighbours.followers, first * width, end * width);
  Lookahead ahead;
  for (Index line = first; line < end; ++line) {
    const std::vector<Reach>& lines = of_lines_[line % result_[2]];
    const std::byte* image = source + line / result_[2] * source_[2] * source_bytes;
    for (const Reach& down : lines)
      source_feed.need(image + down.source * source_bytes, source_bytes);
    result_feed.need(result + line * line_bytes, line_bytes);
    ahead.clear();
    if (!lines.empty())
      source_feed.look_ahead(
          image + (std::max(lines.front().source, lines.back().source) + 1) * source_bytes,
          (is_backward_ ? 1 : params_.window.stride[0]) * source_bytes, ahead);
    result_feed.look_ahead(result + (line + 1) * line_bytes, line_bytes, ahead);
    progress.look_ahead(line * width, (line + 1) * width, ahead);
    ahead.spread_over(width * divide_up(channels_, tiles_->lanes) * group_ * std::ssize(lines));
    for (Index column = 0; const Phase& phase : phases_) {
      DepthwiseLine::Run* run = runs.data();
      for (const Reach& down : lines) {
        for (const Reach& along : phase.run_starts)
          *run++ = {image + down.source * source_bytes, along.source,
                    (down.tap * params_.w[3] + along.tap) * step_};
      }
      kernel_({.form = phase.form,
               .runs = runs.data(),
               .end_of_runs = run,
               .source_width = source_[3],
               .source_step = phase.source_step * channels_,
               .source_is_bf16 = reads_bf16(),
               .w = operands.w,
               .weight_step = phase.tap_step * step_,
               .y = result + line * line_bytes + column * channels_ * value_bytes,
               .y_step = phases * channels_,
               .y_is_bf16 = is_bf16,
               .pixels = divide_up(width - column, phases),
               .channels = channels_,
               .group = group_,
               .partner_step = taps_ * step_,
               .sums_filters = sums_filters(),
               .epilogue = {operands.bias, params_.rectifies},
               .ahead = ahead});
      ++column;
    }
    progress.reach((line + 1) * width);
  }
}

void DepthwiseConvolution::finish_filter_gradient(float* dw, float* scratch) const {
  float* sums = own_sums().of(0, scratch);
  for (Index thread = 1; thread < threads_; ++thread) {
    const float* more = own_sums().of(thread, scratch);
#pragma omp simd
    for (Index i = 0; i < group_ * taps_ * step_; ++i) sums[i] += more[i];
  }
  if (group_ == 1) return tiles_->transpose({sums, step_}, taps_, channels_, dw, taps_);
  for_weights([=](Index to, Index from) { dw[to] = sums[from]; });
}

void DepthwiseConvolution::run(FloatOperands operands, float* scratch) const {
  if (!sums_filters() && !params_.has_packed_filters)
    pack(std::exchange(operands.w, scratch), scratch);
  const Index lines = result_[0] * result_[2];
  parallel_for(threads_, element_count(result_) * taps_ * group_ / 4, [&](Index thread) {
    FloatOperands own = operands;
    if (sums_filters()) {
      own.w = own_sums().of(thread, scratch);
      std::fill_n(own.w, packed_floats(), 0.0F);
    }
    run_lines(own, lines * thread / threads_, lines * (thread + 1) / threads_);
  });
  if (sums_filters()) finish_filter_gradient(operands.w, scratch);
}

}  // namespace learner::backend::cpu
