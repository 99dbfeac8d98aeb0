#include "backend/cpu/phases.hpp"

#include <utility>

#include "backend/cpu/threads.hpp"

namespace learner::backend::cpu {
namespace {

using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;

// Copies images or filters to their phases, with zeros for the padding, or copies them back.
struct PhaseCopy {
  void operator()() const {
    parallel_for(blocks[0] * blocks[2], element_count(blocks),
                 [this](Index line) { copy_line(line); });
  }

  void copy_line(Index line) const {
    const Index channels = pixels[1];
    const Index run = stride * channels;
    const Index length = pixels[3] * channels;
    for (Index phase = 0; phase < stride; ++phase) {
      const Index row = line % blocks[2] * stride + phase - pad[0];
      const bool exists = row >= 0 && row < pixels[2];
      const Index start = (line / blocks[2] * pixels[2] + row) * length;
      float* block = in_blocks + line * blocks[3] * blocks[1] + phase * run;
      for (Index at = -pad[1] * channels, end = at + blocks[3] * run; at < end;
           at += run, block += blocks[1]) {
        if (exists && at >= 0 && at + run <= length && !goes_back) {
          for (Index i = 0; i < run; ++i) block[i] = in_pixels[start + at + i];
          continue;
        }
        for (Index i = 0; i < run; ++i) {
          const bool is_inside = exists && at + i >= 0 && at + i < length;
          if (!goes_back) block[i] = is_inside ? in_pixels[start + at + i] : 0;
          if (goes_back && is_inside) in_pixels[start + at + i] = block[i];
        }
      }
    }
  }

  Shape pixels, blocks, pad;
  Index stride;
  float *in_pixels, *in_blocks;
  bool goes_back = false;
};

bool is_blank_window(const Params& params, const float* image, Index top, Index left) {
  const Index first = std::max<Index>(left, 0);
  const Index count = (std::min(left + params.w[3], params.x[3]) - first) * params.x[1];
  for (Index row = std::max<Index>(top, 0); row < std::min(top + params.w[2], params.x[2]); ++row) {
    const float* values = image + (row * params.x[3] + first) * params.x[1];
    if (count > 0 && (*values != 0 || !are_zeros(values, count))) return false;
  }
  return true;
}

// The filters of the phases end in zeros, so their windows are wider than the real ones. As in
// winograd_tiles.hpp, a real window of zeros must give exactly the bias.
void clear_blank_windows(const Params& params, const ops::Convolution::Operands& operands) {
  const Index stride = params.window.stride[0];
  const Epilogue epilogue{static_cast<const float*>(operands.bias), params.rectifies};
  parallel_for(
      params.y[0] * params.y[2], element_count(params.y) / params.y[1] * 8, [&](Index line) {
        const float* image = static_cast<const float*>(operands.x) +
                             line / params.y[2] * element_count(params.x, 1, 4);
        const Index top = line % params.y[2] * stride - params.window.pad[0];
        for (Index column = 0; column < params.y[3]; ++column) {
          if (!is_blank_window(params, image, top, column * stride - params.window.pad[1]))
            continue;
          float* y = static_cast<float*>(operands.y) + (line * params.y[3] + column) * params.y[1];
          for (Index k = 0; k < params.y[1]; ++k) y[k] = epilogue(0.0F, k);
        }
      });
}

}  // namespace

std::optional<Params> on_phases(const Params& params) {
  const Index stride = params.window.stride[0];
  if (params.direction == Direction::data || params.w.size() != 4 || stride == 1 ||
      params.window != ops::ConvolutionWindow{{stride, stride}, params.window.pad, {1, 1}, 1}) {
    return std::nullopt;
  }
  Params phases = params;
  phases.window = {{1, 1}, {0, 0}, {1, 1}};
  phases.x[1] = phases.w[1] = params.x[1] * stride * stride;
  for (const std::size_t axis : {2, 3}) {
    phases.w[axis] = divide_up(params.w[axis], stride);
    phases.x[axis] = params.y[axis] + phases.w[axis] - 1;
  }
  return phases;
}

ConvolutionKernel through_phases(const Params& params, const ConvolutionKernel& kernel) {
  const Params phases = on_phases(params).value();
  const Index stride = params.window.stride[0];
  const bool sums_filters = params.direction == Direction::weights;
  const auto move_filters = [=](void* w, std::byte* moved) -> Work {
    return PhaseCopy{params.w,
                     phases.w,
                     {0, 0},
                     stride,
                     static_cast<float*>(w),
                     reinterpret_cast<float*>(moved),
                     sums_filters};
  };
  ConvolutionKernel result = with_moved_filters(kernel, phases, move_filters);
  const std::size_t image_bytes = aligned_floats(element_count(phases.x)) * sizeof(float);
  result.scratch_bytes += image_bytes;
  result.takes_feed = false;
  // The followers wait, because the blank windows come last.
  result.bind = [=, bind = result.bind](ops::Convolution::Operands operands, std::byte* scratch,
                                        Neighbours /*neighbours*/) {
    const Work clear = [=] {
      if (!sums_filters) clear_blank_windows(params, operands);
    };
    const PhaseCopy copy{params.x,
                         phases.x,
                         params.window.pad,
                         stride,
                         static_cast<float*>(std::exchange(operands.x, scratch)),
                         reinterpret_cast<float*>(scratch)};
    return in_turn({copy, bind(operands, scratch + image_bytes, {}), clear});
  };
  return result;
}

}  // namespace learner::backend::cpu
