#include "cpu/patch_convolution.hpp"

#include <algorithm>

#include "cpu/matrix_product.hpp"
#include "cpu/threads.hpp"

namespace learner::cpu {
namespace {

using Direction = ops::Convolution::Direction;

// Each product packs the weights again, so a tile must be long enough to repay that.
constexpr Index kTilePixels = 512;
constexpr Index kFloatAlignment = kAlignment / sizeof(float);

void add_to(float* __restrict sums, const float* __restrict values, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) sums[i] += values[i];
}

}  // namespace

PatchConvolution::PatchConvolution(ops::Convolution::Form form, int threads)
    : form_(std::move(form)),
      threads_(std::min<Index>(threads, form_.x[0])),
      depth_(element_count(form_.w) / form_.w[0]),
      tile_(std::min(kTilePixels, element_count(form_.y) / form_.y[1])),
      patch_floats_(round_up(tile_ * depth_, kFloatAlignment)),
      thread_floats_(patch_floats_) {
  if (form_.direction == Direction::weights && threads_ > 1) {
    thread_floats_ += round_up(element_count(form_.w), kFloatAlignment);
  }
}

bool PatchConvolution::pays_off(const ops::Convolution::Form& form, int threads) {
  constexpr Index kLeastChannels = 64;
  constexpr Index kMostWeights = Index{1} << 22;  // Each thread has a gradient of its own.
  const Index images = form.x[0];
  const Index idle_turns = round_up<Index>(images, threads) - images;
  return form.w.size() == 4 && form.w[2] * form.w[3] > 1 && form.w[1] >= kLeastChannels &&
         form.w[0] / form.window.groups >= kLeastChannels &&
         element_count(form.w) <= kMostWeights && idle_turns * 5 <= images;
}

// Visits one group's channels at each tap of each patch, with those of the input there, or null.
template <class Visit>
void PatchConvolution::for_taps(float* x, Index first_pixel, Index pixels, float* patches,
                                Visit visit) const {
  const auto& [stride, pad, dilation, groups] = form_.window;
  for (Index pixel = first_pixel; pixel < first_pixel + pixels; ++pixel) {
    const Index line = pixel / form_.y[3];
    const Index image = line / form_.y[2];
    const Index top = line % form_.y[2] * stride[0] - pad[0];
    const Index left = pixel % form_.y[3] * stride[1] - pad[1];
    for (Index r = 0, row = top; r < form_.w[2]; ++r, row += dilation[0]) {
      for (Index s = 0, column = left; s < form_.w[3]; ++s, column += dilation[1]) {
        const bool is_inside = row >= 0 && row < form_.x[2] && column >= 0 && column < form_.x[3];
        visit(patches, is_inside
                           ? x + ((image * form_.x[2] + row) * form_.x[3] + column) * form_.x[1]
                           : nullptr);
        patches += form_.w[1];
      }
    }
  }
}

// `group` points at the group's first channel of x and y, and at its first filter.
void PatchConvolution::run_tile(Pointers group, Index first_pixel, Index pixels, bool adds,
                                float* patches) const {
  const Index channels = form_.w[1];
  const Index filters = form_.w[0] / form_.window.groups;
  const Index y_stride = form_.y[1];
  float* y = group.y + first_pixel * y_stride;

  if (form_.direction == Direction::data) {
    multiply({pixels, depth_, filters}, {y, y_stride}, {group.w, depth_}, patches, depth_);
    for_taps(group.x, first_pixel, pixels, patches, [&](const float* tap, float* input) {
      if (input != nullptr) add_to(input, tap, channels);
    });
    return;
  }
  for_taps(group.x, first_pixel, pixels, patches, [&](float* tap, const float* input) {
    input != nullptr ? std::copy_n(input, channels, tap) : std::fill_n(tap, channels, 0.0F);
  });
  if (form_.direction == Direction::forward) {
    multiply({pixels, filters, depth_}, {patches, depth_}, {group.w, depth_, true}, y, y_stride);
  } else {
    multiply({filters, depth_, pixels}, {y, y_stride, true}, {patches, depth_}, group.w, depth_,
             adds);
  }
}

void PatchConvolution::run_images(Pointers data, Index first_image, Index end_image,
                                  float* patches) const {
  if (form_.direction == Direction::data) {
    const Index image_values = element_count(form_.x, 1, 4);
    std::fill(data.x + first_image * image_values, data.x + end_image * image_values, 0.0F);
  }
  const Index filters = form_.w[0] / form_.window.groups;
  const Index first = first_image * element_count(form_.y, 2, 4);
  const Index pixels = end_image * element_count(form_.y, 2, 4) - first;
  const Index tiles = divide_up(pixels, tile_);
  for (Index tile = 0; tile < tiles; ++tile) {
    const Index begin = pixels * tile / tiles;
    for (Index g = 0; g < form_.window.groups; ++g) {
      run_tile({data.x + g * form_.w[1], data.w + g * filters * depth_, data.y + g * filters},
               first + begin, pixels * (tile + 1) / tiles - begin, tile > 0, patches);
    }
  }
}

void PatchConvolution::run(const ops::Convolution::Operands& operands, std::byte* scratch) const {
  const Pointers data{static_cast<float*>(operands.x), static_cast<float*>(operands.w),
                      static_cast<float*>(operands.y)};
  const auto scratch_of = [&](Index thread) {
    return reinterpret_cast<float*>(scratch) + thread * thread_floats_;
  };
  const bool sums_weights = form_.direction == Direction::weights;
  const Index images = form_.x[0];
  parallel_for(threads_, kMaxElements, [&](Index thread) {
    Pointers own = data;
    if (sums_weights && thread > 0) own.w = scratch_of(thread) + patch_floats_;
    run_images(own, images * thread / threads_, images * (thread + 1) / threads_,
               scratch_of(thread));
  });
  if (!sums_weights || threads_ == 1) return;
  parallel_for(form_.w[0], element_count(form_.w), [&](Index filter) {
    for (Index thread = 1; thread < threads_; ++thread) {
      add_to(data.w + filter * depth_, scratch_of(thread) + patch_floats_ + filter * depth_,
             depth_);
    }
  });
}

}  // namespace learner::cpu
