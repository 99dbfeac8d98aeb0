#include "backend/cpu/direct_convolution.hpp"

namespace learner::backend::cpu {
namespace {

using ops::Bf16;
using Params = ops::Convolution::Params;

// For one matrix multiplication.
constexpr Index kPixels = 128;
constexpr Index kPixelPairs = Patches::kMostInChunk / 2;
// A filter's values whose patches are paired at once.
constexpr Index kPairedValues = 256;
constexpr Index kLongShare = 256;
constexpr Index kMostSummedFloats = Index{1} << 23;

// An odd multiple of the alignment: rows a large power of two apart would evict each other.
Index row_stride(Index columns) { return aligned_floats(columns) | aligned_floats(1); }

}  // namespace

bool FilterGradient::can_run(const Params& params) {
  return params.w.size() == 4 && params.direction == ops::Convolution::Direction::weights &&
         params.types.result == compiler::ElementType::f32;
}

bool FilterGradient::pays_off(const Params& params) {
  if (!can_run(params)) return false;
  const Index channels = params.w[1];
  const Index filters = params.w[0] / params.window.groups;
  if (filters < 8) return false;
  if (params.types.operands == compiler::ElementType::bf16) return true;
  const bool is_pointwise = params.w[2] * params.w[3] == 1;
  // With AVX-512 oneDNN is near the limit, unless it has to pad the channels.
  if (best_instruction_set() == InstructionSet::avx512)
    return !is_pointwise && (channels % 16 != 0 || filters % 16 != 0);
  return !is_pointwise || std::min(channels, filters) >= 256;
}

FilterGradient::FilterGradient(Params params, int threads, InstructionSet instructions)
    : params_(std::move(params)),
      kernel_(&tile_kernel(instructions)),
      has_pairs_(params_.types.operands == compiler::ElementType::bf16),
      groups_(params_.window.groups),
      filters_(params_.w[0] / groups_),
      patches_(params_),
      padded_floats_(
          aligned_floats(divide_up<Index>(patches_.padded_values(), has_pairs_ ? 2 : 1))),
      part_floats_(aligned_floats(element_count(params_.w))),
      own_floats_(has_pairs_ ? kPixelPairs * (row_stride(filters_) + row_stride(kPairedValues))
                             : aligned_floats(kernel_->packed_floats(kPixels, filters_))) {
  const Index most_parts = std::clamp<Index>(kMostSummedFloats / part_floats_, 1, patches_.count());
  // Each share packs dy again, so a short filter is divided only to save memory.
  shares_ = patches_.length() >= kLongShare * threads
                ? threads
                : std::min(divide_up<Index>(threads, most_parts), patches_.length());
  parts_ = std::min(threads / shares_, most_parts);
}

// It gives a group's gradient transposed, with a row for each value of a patch.
void FilterGradient::multiply_floats(const float* x, const float* dy, const Piece& p) const {
  kernel_->pack({dy + p.first_pixel * params_.y[1] + p.group * filters_, params_.y[1]}, p.pixels,
                filters_, p.own);
  kernel_->multiply({.size = {p.end_value - p.first_value, filters_, p.pixels},
                     .a = x + p.group * params_.w[1],
                     .a_rows = {.table = &patches_.offsets()[p.first_value]},
                     .a_depths = p.corners,
                     .b = p.own,
                     .y = p.sums + (p.group * patches_.length() + p.first_value) * filters_,
                     .y_rows = {filters_},
                     .adds = p.adds});
}

// Pairing copies both operands, so here the gradient comes out as it is stored.
void FilterGradient::multiply_pairs(const Bf16* x, const Bf16* dy, const Piece& p) const {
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
                       .b_stride = row_stride(end - first)});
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
    float* sums = (has_pairs_ ? dw : parts) + start;
    for (Index part = 1; part < parts_; ++part) {
      const float* more = parts + part * part_floats_ + start;
#pragma omp simd
      for (Index i = 0; i < rows * filters_; ++i) sums[i] += more[i];
    }
    if (!has_pairs_)
      transpose({sums, filters_}, rows, filters_, dw + group_start + first_row, length);
  });
}

void FilterGradient::run(const FloatOperands& operands, float* scratch) const {
  const auto as_bf16 = [](float* values) { return reinterpret_cast<Bf16*>(values); };
  const Bf16* bf16_x =
      has_pairs_ ? patches_.padded<Bf16>(as_bf16(operands.x), as_bf16(scratch)) : nullptr;
  const float* x = has_pairs_ ? nullptr : patches_.padded<float>(operands.x, scratch);
  float* parts = scratch + padded_floats_;
  parallel_for(parts_ * shares_, kMaxElements, [&](Index thread) {
    const Index part = thread / shares_;
    const Index begin = patches_.count() * part / parts_;
    const auto add_chunk = [&](Index first, Index count, Offsets corners) {
      for (Index group = 0; group < groups_; ++group) {
        const Piece piece{group,
                          first,
                          count,
                          corners,
                          patches_.length() * (thread % shares_) / shares_,
                          patches_.length() * (thread % shares_ + 1) / shares_,
                          has_pairs_ && part == 0 ? operands.w : parts + part * part_floats_,
                          parts + parts_ * part_floats_ + thread * own_floats_,
                          first > begin};
        has_pairs_ ? multiply_pairs(bf16_x, as_bf16(operands.y), piece)
                   : multiply_floats(x, operands.y, piece);
      }
    };
    patches_.for_chunks(begin, patches_.count() * (part + 1) / parts_,
                        has_pairs_ ? 2 * kPixelPairs : kPixels, add_chunk);
  });
  add_parts(parts, operands.w);
}

}  // namespace learner::backend::cpu
