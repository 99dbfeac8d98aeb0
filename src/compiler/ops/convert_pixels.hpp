#pragma once

#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Where a sample lies in the mean image, and whether the loader mirrored it.
struct SampleWindow {
  std::int32_t y, x, mirrored;
};

struct PixelMean {
  Shape shape;                // (C, H, W) of the whole image, or (C) for one value per channel.
  std::vector<float> values;  // In Caffe's order.
};

// (pixel - mean) * scale, for channels-last pixels that are bytes or floats. `windows` holds a
// SampleWindow for each sample, and `scales` a factor for each channel.
TensorId convert_pixels(Graph& graph, TensorId pixels, TensorId windows, const PixelMean& mean,
                        const std::vector<float>& scales);

// The mean is a table of the mean image and then its mirror image, both channels-last, so that a
// row of pixels reads adjacent values from it. A mean for each channel is a table of one row, as
// the scales are.
struct ConvertPixels : Op {
  struct Params {
    Index rows, height, width, channels;
    Index mean_height, mean_width;  // Both 0 for a mean of one row.
  };

  template <class Pixel>
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index column) const {
      const Index i = row * params.width * params.channels + column;
      store(y + i, (load<V>(pixels + i) - load<V>(mean + mean_offset(row) + column)) *
                       load<V>(scales + column));
    }

    LEARNER_KERNEL Index mean_offset(Index row) const {
      if (params.mean_height == 0) return 0;
      const auto sample =
          static_cast<std::uint32_t>(row) / static_cast<std::uint32_t>(params.height);
      const SampleWindow window = windows[sample];
      const Index line =
          window.mirrored * params.mean_height + window.y + row - sample * params.height;
      const Index x = window.mirrored != 0 ? params.mean_width - params.width - window.x : window.x;
      return (line * params.mean_width + x) * params.channels;
    }

    Params params;
    const Pixel* pixels;
    const SampleWindow* windows;
    const float* mean;
    const float* scales;
    Out y;
  };

  explicit ConvertPixels(const Params& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    const auto from = [&]<class Pixel>(const Pixel* pixels) {
      loops.map(
          params.rows, params.width * params.channels,
          Functor<Pixel>{params, pixels, a.in<SampleWindow>(1), a.in(2), a.in(3), a.outputs[0]});
    };
    a.inputs[0].type == ElementType::u8 ? from(a.in<std::uint8_t>(0)) : from(a.in(0));
  }

  Params params;
};

using convert_pixels_kernels = KernelList<ConvertPixels>;

}  // namespace learner::compiler::ops
