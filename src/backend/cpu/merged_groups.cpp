#include "backend/cpu/merged_groups.hpp"

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

// Copies each filter's values to their place among the zeros, or back.
Work move_filters(const ops::Convolution::Params& params, Index merged, float* narrow,
                  float* wide) {
  const Index filters = params.w[0] / params.window.groups;
  const Index channels = params.w[1];
  const Index taps = element_count(params.w, 2, params.w.size());
  const bool widens = params.direction != ops::Convolution::Direction::weights;
  return [=, count = params.w[0]] {
    parallel_for(count, count * taps * channels * merged, [=](Index filter) {
      if (widens)
        std::fill_n(wide + filter * taps * channels * merged, taps * channels * merged, 0.0F);
      for (Index tap = filter * taps; tap < (filter + 1) * taps; ++tap) {
        float* place = wide + (tap * merged + filter / filters % merged) * channels;
        widens ? std::copy_n(narrow + tap * channels, channels, place)
               : std::copy_n(place, channels, narrow + tap * channels);
      }
    });
  };
}

}  // namespace

Index groups_to_merge(const ops::Convolution::Params& params) {
  constexpr Index kWideEnough = 16;
  const Index groups = params.window.groups;
  Index merged = std::max<Index>(1, kWideEnough / std::max(params.w[1], params.w[0] / groups));
  while (groups % merged != 0) --merged;
  return merged;
}

ops::Convolution::Params with_merged_groups(ops::Convolution::Params params, Index merged) {
  params.window.groups /= merged;
  params.w[1] *= merged;
  return params;
}

ConvolutionKernel on_merged_groups(const ops::Convolution::Params& params, Index merged,
                                   const ConvolutionKernel& kernel) {
  if (merged == 1) return kernel;
  return with_moved_filters(
      kernel, with_merged_groups(params, merged), [=](void* w, std::byte* wide) {
        return move_filters(params, merged, static_cast<float*>(w), reinterpret_cast<float*>(wide));
      });
}

}  // namespace learner::backend::cpu
