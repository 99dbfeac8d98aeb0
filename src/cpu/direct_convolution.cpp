#include "cpu/direct_convolution.hpp"

#include <algorithm>
#include <array>

#include "cpu/threads.hpp"

namespace learner::cpu {
namespace {

using Direction = ops::Convolution::Direction;
using Form = ops::Convolution::Form;

// The pixels of one product: as its rows, and as its depth.
constexpr Index kChunkRows = 192;
constexpr Index kChunkDepth = 128;
constexpr Index kLongShare = 256;
constexpr Index kMostSummedFloats = Index{1} << 23;

Index aligned(Index floats) { return round_up<Index>(floats, kAlignment / sizeof(float)); }

}  // namespace

bool DirectConvolution::pays_off(const Form& form, int threads) {
  if (!can_run(form)) return false;
  const Index channels = form.w[1];
  const Index filters = form.w[0] / form.window.groups;
  const bool lacks_images = form.direction == Direction::data && form.x[0] < threads;
  // oneDNN has a kernel of its own for the forward pass of a first layer.
  const bool is_on_pixels = form.direction == Direction::forward && form.x[1] <= 3;
  if (filters < 8 || lacks_images || is_on_pixels) return false;
  const bool is_pointwise = form.w[2] * form.w[3] == 1;
  // With AVX-512 it is near the limit, unless it has to pad the channels.
  if (best_instruction_set() == InstructionSet::avx512) {
    return !is_pointwise && (channels % 16 != 0 || filters % 16 != 0);
  }
  return !is_pointwise ||
         (form.direction == Direction::weights && std::min(channels, filters) >= 256);
}

DirectConvolution::DirectConvolution(Form form, int threads, InstructionSet instructions)
    : form_(std::move(form)),
      kernel_(&tile_kernel(instructions)),
      threads_(threads),
      groups_(form_.window.groups),
      filters_(form_.w[0] / groups_),
      height_(form_.x[2] + 2 * form_.window.pad[0]),
      width_(form_.x[3] + 2 * form_.window.pad[1]),
      pixels_(element_count(form_.y) / form_.y[1]),
      length_(element_count(form_.w, 1, 4)),
      run_length_(groups_ == 1 && form_.window.dilation[1] == 1 ? form_.w[3] * form_.w[1]
                                                                : form_.w[1]) {
  const Shape& dilation = form_.window.dilation;
  for (Index i = 0; i < length_; ++i) {
    const Index tap = i / form_.w[1];
    const Index pixel = tap / form_.w[3] * dilation[0] * width_ + tap % form_.w[3] * dilation[1];
    patch_offsets_.push_back(pixel * form_.x[1] + i % form_.w[1]);
  }
  if (height_ != form_.x[2] || width_ != form_.x[3]) {
    padded_floats_ = aligned(form_.x[0] * image_floats());
  }
  if (form_.direction == Direction::forward) {
    shared_floats_ = groups_ * kernel_->packed_floats(length_, filters_);
  } else if (form_.direction == Direction::data) {
    shared_floats_ =
        groups_ * (length_ / run_length_) * kernel_->packed_floats(filters_, run_length_);
  } else {
    const Index most_parts =
        std::clamp<Index>(kMostSummedFloats / element_count(form_.w), 1, pixels_);
    // Each share packs dy again, so a short filter is divided only to save memory.
    shares_ = length_ >= kLongShare * threads_ ? threads_
                                               : std::min(divide_up(threads_, most_parts), length_);
    parts_ = std::min(threads_ / shares_, most_parts);
    shared_floats_ = parts_ * aligned(element_count(form_.w));
    own_floats_ = aligned(kernel_->packed_floats(kChunkDepth, filters_));
  }
}

template <class Visit>
void DirectConvolution::for_chunks(Index first_pixel, Index end_pixel, Index most,
                                   const Visit& visit) const {
  const Shape& stride = form_.window.stride;
  std::array<Index, std::max(kChunkRows, kChunkDepth)> corners;
  Index column = first_pixel % form_.y[3];
  Index line = first_pixel / form_.y[3];
  const auto start_of_line = [&] {
    return (line / form_.y[2] * height_ + line % form_.y[2] * stride[0]) * width_ * form_.x[1];
  };
  for (Index start = start_of_line(); first_pixel < end_pixel; first_pixel += most) {
    const Index count = std::min(most, end_pixel - first_pixel);
    for (Index i = 0; i < count; ++i) {
      corners[i] = start + column * stride[1] * form_.x[1];
      if (++column < form_.y[3]) continue;
      column = 0;
      ++line;
      start = start_of_line();
    }
    visit(first_pixel, count, Offsets{.table = corners.data()});
  }
}

const float* DirectConvolution::padded(const float* x, float* copy) const {
  if (padded_floats_ == 0) return x;
  const Index margin = form_.window.pad[1] * form_.x[1];
  const Index inside = form_.x[3] * form_.x[1];
  parallel_for(form_.x[0] * height_, padded_floats_, [&](Index line) {
    float* to = copy + line * (inside + 2 * margin);
    const Index row = line % height_ - form_.window.pad[0];
    if (row < 0 || row >= form_.x[2]) {
      std::fill_n(to, inside + 2 * margin, 0.0F);
      return;
    }
    to = std::fill_n(to, margin, 0.0F);
    to = std::copy_n(x + (line / height_ * form_.x[2] + row) * inside, inside, to);
    std::fill_n(to, margin, 0.0F);
  });
  return copy;
}

void DirectConvolution::convolve(const FloatOperands& operands, const Scratch& scratch) const {
  const float* x = padded(operands.x, scratch.padded);
  const Index panel = kernel_->panel;
  const Index panels = divide_up(filters_, panel);
  parallel_for(groups_ * panels, shared_floats_, [&](Index item) {
    const Index first = item % panels * panel;
    kernel_->pack({operands.w + (item / panels * filters_ + first) * length_, length_, true},
                  length_, std::min(panel, filters_ - first),
                  scratch.shared + item * panel * length_);
  });
  const Epilogue epilogue{operands.bias, form_.rectifies};
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    for_chunks(pixels_ * thread / threads_, pixels_ * (thread + 1) / threads_, kChunkRows,
               [&](Index first, Index count, Offsets corners) {
                 for (Index g = 0; g < groups_; ++g) {
                   kernel_->multiply({{count, filters_, length_},
                                      x + g * form_.w[1],
                                      corners,
                                      {.table = patch_offsets_.data()},
                                      scratch.shared + g * panels * panel * length_,
                                      operands.y + first * form_.y[1] + g * filters_,
                                      {form_.y[1]},
                                      false,
                                      epilogue.from(g * filters_)});
                 }
               });
  });
}

// Each pixel of dy adds to its patch of dx. Patches overlap, so a thread takes whole images.
void DirectConvolution::find_data_gradient(const FloatOperands& operands,
                                           const Scratch& scratch) const {
  const Index runs = length_ / run_length_;
  const Index run_floats = kernel_->packed_floats(filters_, run_length_);
  parallel_for(groups_ * runs, shared_floats_, [&](Index item) {
    kernel_->pack(
        {operands.w + item / runs * filters_ * length_ + item % runs * run_length_, length_},
        filters_, run_length_, scratch.shared + item * run_floats);
  });
  float* dx = padded_floats_ > 0 ? scratch.padded : operands.x;
  const Index image_pixels = pixels_ / form_.x[0];
  const Index inside = form_.x[3] * form_.x[1];
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    const Index begin = form_.x[0] * thread / threads_;
    const Index end = form_.x[0] * (thread + 1) / threads_;
    float* cleared = dx + begin * image_floats();
    const auto clear_until = [&](float* until) {
      if (until > cleared) cleared = std::fill_n(cleared, until - cleared, 0.0F);
    };
    for_chunks(
        begin * image_pixels, end * image_pixels, kChunkRows,
        [&](Index first, Index count, Offsets corners) {
          // Just ahead of the sums, so that they find it in the cache.
          clear_until(dx + corners[count - 1] + patch_offsets_.back() + (groups_ - 1) * form_.w[1] +
                      1);
          for (Index item = 0; item < groups_ * runs; ++item) {
            const Index g = item / runs;
            kernel_->multiply({{count, run_length_, filters_},
                               operands.y + first * form_.y[1] + g * filters_,
                               {form_.y[1]},
                               {1},
                               scratch.shared + item * run_floats,
                               dx + g * form_.w[1] + patch_offsets_[item % runs * run_length_],
                               corners,
                               true});
          }
        });
    clear_until(dx + end * image_floats());
    for (Index line = begin * form_.x[2]; dx != operands.x && line < end * form_.x[2]; ++line) {
      const Index row = line / form_.x[2] * height_ + line % form_.x[2] + form_.window.pad[0];
      std::copy_n(dx + (row * width_ + form_.window.pad[1]) * form_.x[1], inside,
                  operands.x + line * inside);
    }
  });
}

// The products give each group's gradient transposed, with a row for each value of a patch.
void DirectConvolution::find_filter_gradient(const FloatOperands& operands,
                                             const Scratch& scratch) const {
  const float* x = padded(operands.x, scratch.padded);
  const Index part_floats = aligned(element_count(form_.w));
  parallel_for(parts_ * shares_, kMaxElements, [&](Index thread) {
    const Index part = thread / shares_;
    const Index first_row = length_ * (thread % shares_) / shares_;
    const Index rows = length_ * (thread % shares_ + 1) / shares_ - first_row;
    const Index begin = pixels_ * part / parts_;
    float* panels = scratch.own + thread * own_floats_;
    for_chunks(begin, pixels_ * (part + 1) / parts_, kChunkDepth,
               [&](Index first, Index count, Offsets corners) {
                 for (Index g = 0; g < groups_; ++g) {
                   kernel_->pack({operands.y + first * form_.y[1] + g * filters_, form_.y[1]},
                                 count, filters_, panels);
                   kernel_->multiply(
                       {{rows, filters_, count},
                        x + g * form_.w[1],
                        {.table = &patch_offsets_[first_row]},
                        corners,
                        panels,
                        scratch.shared + part * part_floats + (g * length_ + first_row) * filters_,
                        {filters_},
                        first > begin});
                 }
               });
  });
  constexpr Index kStrip = 16;
  const Index strips = divide_up(length_, kStrip);
  parallel_for(groups_ * strips, part_floats, [&](Index item) {
    const Index group_start = item / strips * length_ * filters_;
    const Index first_row = item % strips * kStrip;
    const Index rows = std::min(kStrip, length_ - first_row);
    float* sums = scratch.shared + group_start + first_row * filters_;
    for (Index part = 1; part < parts_; ++part) {
      const float* more = sums + part * part_floats;
#pragma omp simd
      for (Index i = 0; i < rows * filters_; ++i) sums[i] += more[i];
    }
    transpose({sums, filters_}, rows, filters_, operands.w + group_start + first_row, length_);
  });
}

void DirectConvolution::run(const FloatOperands& operands, float* scratch) const {
  const Scratch parts{scratch, scratch + padded_floats_, scratch + padded_floats_ + shared_floats_};
  if (form_.direction == Direction::forward) return convolve(operands, parts);
  if (form_.direction == Direction::data) return find_data_gradient(operands, parts);
  find_filter_gradient(operands, parts);
}

}  // namespace learner::cpu
