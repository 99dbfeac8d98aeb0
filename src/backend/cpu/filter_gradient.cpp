#include "backend/cpu/direct_convolution.hpp"
#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

using ops::Bf16;
using Params = ops::Convolution::Params;

// For one matrix multiplication.
constexpr Index kPixelPairs = Patches::kMostInChunk / 2;
// A filter's values whose patches are paired at once.
constexpr Index kPairedValues = 256;
constexpr Index kLongShare = 256;
constexpr Index kMostSummedFloats = Index{1} << 23;

// For one matrix multiplication, whose part of dy should stay in the second cache.
Index pixels_at_once(Index filters) {
  return std::clamp<Index>((Index{128} << 10) / filters, 32, 128);
}

// An odd multiple of the alignment: rows a large power of two apart would evict each other.
Index row_stride(Index columns) { return aligned_floats(columns) | aligned_floats(1); }

}  // namespace

bool FilterGradient::can_run(const Params& params) {
  return params.w.size() == 4 && params.direction == ops::Convolution::Direction::weights &&
         params.types.result == compiler::ElementType::f32;
}

bool FilterGradient::pays_off(const Params& params) {
  if (!can_run(params)) return false;
  return params.w[0] / params.window.groups >= 8;
}

FilterGradient::FilterGradient(Params params, int threads, InstructionSet instructions)
    : params_(std::move(params)),
      kernel_(&tile_kernel(instructions)),
      has_pairs_(params_.types.operands == compiler::ElementType::bf16),
      groups_(params_.window.groups),
      filters_(params_.w[0] / groups_),
      patches_(params_),
      part_floats_(aligned_floats(element_count(params_.w))),
      own_floats_(
          has_pairs_ ? kPixelPairs * (row_stride(filters_) + row_stride(kPairedValues))
                     : aligned_floats(kernel_->packed_floats(pixels_at_once(filters_), filters_))) {
  const Index most_parts = std::clamp<Index>(kMostSummedFloats / part_floats_, 1, patches_.count());
  // Each share pads x and packs dy again, so filters are divided only if they outweigh those, or to
  // save memory.
  shares_ =
      patches_.length() >= kLongShare * threads && threads * part_floats_ > element_count(params_.y)
          ? threads
          : std::min(divide_up<Index>(threads, most_parts), patches_.length());
  parts_ = std::min(threads / shares_, most_parts);
  padded_floats_ = aligned_floats(divide_up<Index>(
      patches_.padded_values(divide_up(patches_.count(), parts_)), has_pairs_ ? 2 : 1));
}

// It gives a group's gradient transposed, with a row for each value of a patch.
void FilterGradient::multiply(const float* x, const float* dy, const Piece& p) const {
  kernel_->pack({dy + p.first_pixel * params_.y[1] + p.group * filters_, params_.y[1]}, p.pixels,
                filters_, p.own);
  kernel_->multiply({.size = {p.end_value - p.first_value, filters_, p.pixels},
                     .a = x + p.group * params_.w[1],
                     .a_rows = {.table = &patches_.offsets()[p.first_value]},
                     .a_depths = p.corners,
                     .b = p.own,
                     .y = p.sums + (p.group * patches_.length() + p.first_value) * filters_,
                     .y_rows = {filters_},
                     .adds = p.adds,
                     .ahead = p.ahead});
}

// Pairing copies both operands, so here the gradient comes out as it is stored.
void FilterGradient::multiply(const Bf16* x, const Bf16* dy, const Piece& p) const {
  float* paired_dy = p.own;
  float* paired_x = p.own + kPixelPairs * row_stride(filters_);
  kernel_->pair_rows(
      {dy + p.first_pixel * params_.y[1] + p.group * filters_, {params_.y[1]}, p.pixels, filters_},
      paired_dy, row_stride(filters_));
  const Index run = patches_.run_length();
  for (Index first = p.first_value; first < p.end_value; first += kPairedValues) {
    const Index end = std::min(first + kPairedValues, p.end_value);
    for (Index value = first, count = 0; value < end; value += count) {
      count = std::min(run - value % run, end - value);
      kernel_->pair_rows(
          {x + p.group * params_.w[1] + patches_.offsets()[value], p.corners, p.pixels, count},
          paired_x + value - first, row_stride(end - first));
    }
    kernel_->multiply({.size = {filters_, end - first, divide_up<Index>(p.pixels, 2)},
                       .a = paired_dy,
                       .a_rows = {1},
                       .a_depths = {row_stride(filters_)},
                       .b = paired_x,
                       .y = p.sums + p.group * filters_ * patches_.length() + first,
                       .y_rows = {patches_.length()},
                       .adds = p.adds,
                       .has_pairs = true,
                       .b_stride = row_stride(end - first),
                       .ahead = p.ahead});
  }
}

// With pairs, the first part's sums are dw itself.
void FilterGradient::add_parts(float* parts, float* dw) const {
  constexpr Index kStrip = 16;
  const Index length = patches_.length();
  const Index strips = divide_up(length, kStrip);
  parallel_for(groups_ * strips, part_floats_, [&](Index item) {
    const Index group_start = item / strips * length * filters_;
    const Index first_row = item % strips * kStrip;
    const Index rows = std::min(kStrip, length - first_row);
    const Index start = group_start + first_row * filters_;
    float* sums = (has_pairs_ ? dw : part_sums().of(0, parts)) + start;
    for (Index part = 1; part < parts_; ++part) {
      const float* more = part_sums().of(part, parts) + start;
#pragma omp simd
      for (Index i = 0; i < rows * filters_; ++i) sums[i] += more[i];
    }
    if (!has_pairs_)
      kernel_->transpose({sums, filters_}, rows, filters_, dw + group_start + first_row, length);
  });
}

template <class T>
void FilterGradient::sum_part(const T* x, const T* dy, Feed feed, Index thread, float* sums,
                              float* own) const {
  const Index part = thread / shares_;
  const Index begin = patches_.count() * part / parts_;
  const Index first_value = patches_.length() * (thread % shares_) / shares_;
  const Index end_value = patches_.length() * (thread % shares_ + 1) / shares_;
  Lookahead ahead;
  const auto add_chunk = [&](Index first, Index count, Offsets corners, const T* padded) {
    const Index bytes = count * params_.y[1] * Index{sizeof(T)};
    feed.need(dy + first * params_.y[1], bytes);
    feed.look_ahead(dy + (first + count) * params_.y[1], bytes, ahead);
    ahead.spread_over(groups_ * kernel_->rounds({end_value - first_value, filters_,
                                                 has_pairs_ ? count / 2 : count}));
    for (Index group = 0; group < groups_; ++group)
      multiply(padded, dy,
               {group, first, count, corners, first_value, end_value, sums, own + padded_floats_,
                first > begin, &ahead});
  };
  patches_.for_padded_chunks(
      x, {}, reinterpret_cast<T*>(own), begin, patches_.count() * (part + 1) / parts_,
      has_pairs_ ? 2 * kPixelPairs : pixels_at_once(filters_), ahead, add_chunk);
}

void FilterGradient::run(const FloatOperands& operands, float* scratch) const {
  parallel_for(parts_ * shares_, kMaxElements, [&](Index thread) {
    const Index part = thread / shares_;
    float* sums = has_pairs_ && part == 0 ? operands.w : part_sums().of(part, scratch);
    float* own = own_parts().of(thread, scratch + part_sums().floats());
    has_pairs_
        ? sum_part(reinterpret_cast<const Bf16*>(operands.x),
                   reinterpret_cast<const Bf16*>(operands.y), operands.neighbours.feed, thread,
                   sums, own)
        : sum_part<float>(operands.x, operands.y, operands.neighbours.feed, thread, sums, own);
  });
  add_parts(scratch, operands.w);
}

}  // namespace learner::backend::cpu
