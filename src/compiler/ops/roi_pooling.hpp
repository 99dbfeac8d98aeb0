#pragma once

#include <cfloat>

#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// Divides each region of interest into a grid of bins, and takes the maximum of each bin. A row of
// `rois` is an image's number, and the left, top, right and bottom pixel, which `scale` maps to x.
// No gradient flows to them.
TensorId roi_pool(Graph& graph, TensorId x, TensorId rois, Index rows, Index columns, float scale);

struct RoiGeometry {
  static constexpr Index kRoiValues = 5;

  struct Span {
    int begin, end;
  };

  // A region along one axis of x.
  struct Extent {
    LEARNER_KERNEL Span bin(int index) const {
      return {first + static_cast<int>(floorf(static_cast<float>(index) * bin_size)),
              first + static_cast<int>(ceilf(static_cast<float>(index + 1) * bin_size))};
    }
    // The bins that hold a pixel, which may be none.
    LEARNER_KERNEL Span bins_at(int pixel, int bins) const {
      Span found{0, 0};
      while (found.begin < bins && bin(found.begin).end <= pixel) ++found.begin;
      for (found.end = found.begin; found.end < bins && bin(found.end).begin <= pixel;) ++found.end;
      return found;
    }

    int first, end;
    float bin_size;
  };

  struct Region {
    int image;  // -1 if there is no such image.
    Extent down, across;
  };

  LEARNER_KERNEL Extent extent(float from, float to, int bins) const {
    const auto pixel = [&](float position) {
      constexpr float kFarthest = 1 << 24;       // So that no box overflows an int.
      constexpr float kBelowHalf = 0.49999997F;  // Then a half is rounded away from zero.
      const float scaled = fminf(fmaxf(position * scale, -kFarthest), kFarthest);
      return static_cast<int>(scaled + (scaled < 0 ? -kBelowHalf : kBelowHalf));
    };
    const int first = pixel(from);
    const int length = pixel(to) > first ? pixel(to) - first + 1 : 1;
    Extent found{first, 0, static_cast<float>(length) / static_cast<float>(bins)};
    found.end = found.bin(bins - 1).end;
    return found;
  }

  int images, height, width, rois, rows, columns;
  Index channels;
  float scale;
};

// Both ops first turn the rows of `rois` into regions, in their scratch memory.
struct FindRegions {
  LEARNER_KERNEL void operator()(Index roi) const {
    const float* row = rois + roi * RoiGeometry::kRoiValues;
    const float image = rintf(row[0]);
    regions[roi] = {
        image >= 0 && image < static_cast<float>(g.images) ? static_cast<int>(image) : -1,
        g.extent(row[2], row[4], g.rows), g.extent(row[1], row[3], g.columns)};
  }
  RoiGeometry g;
  const float* rois;
  RoiGeometry::Region* regions;
};

// Inputs: x, channels-last, and the rois. Outputs: the maxima, and the pixel of each, or -1 for a
// bin outside the image, whose value is 0.
struct RoiPool : Op {
  struct Functor {
    struct Bin {
      Index number, image;
      RoiGeometry::Span down, across;
    };

    LEARNER_KERNEL static RoiGeometry::Span within(RoiGeometry::Span span, int side) {
      return {span.begin > 0 ? span.begin : 0, span.end < side ? span.end : side};
    }

    LEARNER_KERNEL Bin locate(Index number) const {
      const int bin = static_cast<int>(number);
      const RoiGeometry::Region region = regions[bin / (g.rows * g.columns)];
      return {number, region.image,
              within(region.down.bin(bin / g.columns % g.rows), region.image < 0 ? 0 : g.height),
              within(region.across.bin(bin % g.columns), g.width)};
    }

    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, const Bin& bin, Index channel) const {
      V best = splat<V>(-FLT_MAX);
      V chosen = splat<V>(-1);
      for (int row = bin.down.begin; row < bin.down.end; ++row) {
        for (int column = bin.across.begin; column < bin.across.end; ++column) {
          const int pixel = row * g.width + column;
          const V value =
              load<V>(x + ((bin.image * g.height * g.width + pixel) * g.channels + channel));
          chosen = select(value > best, splat<V>(static_cast<float>(pixel)), chosen);
          best = select(value > best, value, best);
        }
      }
      const Index i = bin.number * g.channels + channel;
      store(y + i, select(chosen < 0.0F, V{}, best));
      if (pixels != nullptr) store(pixels + i, chosen);
    }

    RoiGeometry g;
    const RoiGeometry::Region* regions;
    In x;
    Out y;
    float* pixels;
  };

  explicit RoiPool(const RoiGeometry& geometry) : g(geometry) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    auto* regions = reinterpret_cast<RoiGeometry::Region*>(a.scratch);
    loops.map(g.rois, FindRegions{g, a.in(1), regions});
    loops.map(Index{g.rois} * g.rows * g.columns, g.channels,
              Functor{g, regions, a.inputs[0], a.outputs[0], a.out(1)});
  }

  RoiGeometry g;
};

// Inputs: the gradient, the rois, and the chosen pixels. Each pixel gathers from the bins that hold
// it, in their order, so the sums are the same in every run.
struct RoiPoolGradient : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index place, Index channel) const {
      const int image = static_cast<int>(place) / (g.height * g.width);
      const int pixel = static_cast<int>(place) % (g.height * g.width);
      const int row = pixel / g.width;
      const int column = pixel % g.width;
      V sum{};
      for (int roi = 0; roi < g.rois; ++roi) {
        const RoiGeometry::Region& region = regions[roi];
        if (region.image != image || row < region.down.first || row >= region.down.end ||
            column < region.across.first || column >= region.across.end)
          continue;
        const RoiGeometry::Span down = region.down.bins_at(row, g.rows);
        const RoiGeometry::Span across = region.across.bins_at(column, g.columns);
        for (Index i = down.begin; i < down.end; ++i) {
          for (Index j = across.begin; j < across.end; ++j) {
            const Index at = ((Index{roi} * g.rows + i) * g.columns + j) * g.channels + channel;
            sum += select(equal(load<V>(pixels + at), static_cast<float>(pixel)), load<V>(dy + at),
                          V{});
          }
        }
      }
      store(dx + (place * g.channels + channel), sum);
    }

    RoiGeometry g;
    const RoiGeometry::Region* regions;
    In dy;
    const float* pixels;
    Out dx;
  };

  explicit RoiPoolGradient(const RoiGeometry& geometry) : g(geometry) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    auto* regions = reinterpret_cast<RoiGeometry::Region*>(a.scratch);
    loops.map(g.rois, FindRegions{g, a.in(1), regions});
    loops.map(Index{g.images} * g.height * g.width, g.channels,
              Functor{g, regions, a.inputs[0], a.in(2), a.outputs[0]});
  }

  RoiGeometry g;
};

using roi_pooling_kernels = KernelList<RoiPool, RoiPoolGradient>;

}  // namespace learner::compiler::ops
