#include "compiler/ops/pooling.hpp"
#include "caffe/layers/layer.hpp"
#include "caffe/layers/settings.hpp"
#include "compiler/ops/broadcasting.hpp"
#include "compiler/ops/concat.hpp"
#include "compiler/ops/labels.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/loss_terms.hpp"
#include "compiler/ops/roi_pooling.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::caffe {
namespace {

Shape list_of(bool is_set, Index value) { return is_set ? Shape{value} : Shape{}; }

ops::PoolingWindow read_pooling_window(const caffe::PoolingParameter& p, const Shape& shape) {
  const WindowSetting kernel{.field = "pooling_param.kernel_size",
                             .values = list_of(p.has_kernel_size(), p.kernel_size()),
                             .height = if_set(p.has_kernel_h(), p.kernel_h()),
                             .width = if_set(p.has_kernel_w(), p.kernel_w())};
  const WindowSetting stride{.field = "pooling_param.stride",
                             .values = list_of(p.has_stride(), p.stride()),
                             .height = if_set(p.has_stride_h(), p.stride_h()),
                             .width = if_set(p.has_stride_w(), p.stride_w()),
                             .fallback = 1};
  const WindowSetting pad{.field = "pooling_param.pad",
                          .values = list_of(p.has_pad(), p.pad()),
                          .height = if_set(p.has_pad_h(), p.pad_h()),
                          .width = if_set(p.has_pad_w(), p.pad_w()),
                          .fallback = 0,
                          .least = 0};
  ops::PoolingWindow window{
      .kernel = p.global_pooling() ? Shape{shape[2], shape[3]} : kernel.resolve(2),
      .stride = stride.resolve(2),
      .pad = pad.resolve(2),
      .rounds_up = p.round_mode() == caffe::PoolingParameter::CEIL};
  const bool has_kernel = p.has_kernel_size() || p.has_kernel_h() || p.has_kernel_w();
  if (p.global_pooling() &&
      (has_kernel || window.stride != Shape{1, 1} || window.pad != Shape{0, 0})) {
    Layer::fail("pooling_param.global_pooling", "global pooling takes no kernel, stride or pad");
  }
  return window;
}

// Outside training, a window gives the expected value of its random choice.
TensorId pool_stochastically(const Layer& layer, TensorId x, const ops::PoolingWindow& window) {
  constexpr float kLeastMean = 1e-30F;
  Graph& graph = layer.graph();
  if (layer.is_training()) {
    // Each level of SPP has its own random numbers.
    const Index level = element_count(window.kernel);
    return ops::stochastic_pool(graph, x, window, layer.spec().random_key() + level);
  }
  x = ops::in_fp32(graph, x);
  const TensorId means = ops::linear(graph, ops::average_pool(graph, x, window), 1, kLeastMean);
  return ops::multiply(graph, ops::average_pool(graph, ops::power(graph, x, 2), window),
                       ops::power(graph, means, -1));
}

template <class Param>
TensorId pool(const Layer& layer, TensorId x, const Param& param,
              const ops::PoolingWindow& window) {
  if (param.pool() == Param::STOCHASTIC) return pool_stochastically(layer, x, window);
  return param.pool() == Param::MAX ? ops::max_pool(layer.graph(), x, window).values
                                    : ops::average_pool(layer.graph(), x, window);
}

// Corrects the means of windows that reach into the padding.
TensorId without_padding(Graph& graph, TensorId means) {
  const auto* pooling = graph.nodes.back().as<ops::AveragePool>();
  if (pooling == nullptr) return means;  // A global average is another op, and has no padding.
  const ops::PoolingGeometry g = pooling->geometry;
  const auto correction = [](const ops::PoolingAxis& axis, int window) {
    const auto [begin, end] = axis.inside(window);
    return axis.divisor(window) / static_cast<float>(std::max(end - begin, 1));
  };
  std::vector<float> factors;
  for (int y = 0; y < g.h.output; ++y) {
    for (int x = 0; x < g.w.output; ++x) factors.push_back(correction(g.h, y) * correction(g.w, x));
  }
  return ops::broadcast_multiply(graph, means,
                                 graph.add_constant({g.h.output, g.w.output}, factors));
}

void require_image(const Layer& layer) {
  if (layer.shape(0).size() != 4)
    fail("its bottom has shape {}, but pooling needs four axes", to_string(layer.shape(0)));
}

// A box's maximum or mean can be taken along one axis after another.
TensorId pool_by_axis(const Layer& layer) {
  const caffe::PoolingParameter& p = layer.param().pooling_param();
  Graph& graph = layer.graph();
  Shape shape = layer.shape(0);
  if (p.pool() == caffe::PoolingParameter::STOCHASTIC)
    Layer::fail("pooling_param.pool",
                "STOCHASTIC needs a bottom of four axes, and no kernel_shape");
  if (p.has_kernel_size() || p.has_kernel_h() || p.has_kernel_w() || p.stride() != 1 ||
      p.has_stride_h() || p.has_stride_w() || p.pad() + p.pad_h() + p.pad_w() > 0)
    Layer::fail("pooling_param",
                "give its window with only kernel_shape, stride_shape and pad_shape");
  if (shape.size() < 3) fail("its bottom of shape {} has no axis to pool", to_string(shape));
  const auto read = [&](const char* name, const caffe::BlobShape& sizes,
                        std::optional<Index> fallback) {
    return WindowSetting{.field = fmt::format("pooling_param.{}", name),
                         .values = {sizes.dim().begin(), sizes.dim().end()},
                         .fallback = fallback,
                         .least = fallback.value_or(1)}
        .resolve(shape.size() - 2);
  };
  const Shape kernel = p.global_pooling() ? Shape(shape.begin() + 2, shape.end())
                                          : read("kernel_shape", p.kernel_shape(), std::nullopt);
  const Shape stride = read("stride_shape", p.stride_shape(), 1);
  const Shape pad = read("pad_shape", p.pad_shape(), 0);
  TensorId y = ops::to_layout(graph, layer.bottom(0), Layout::channels_last);
  // Starts from the last axis, so that the first of equal maxima wins.
  for (std::size_t i = kernel.size(); i-- > 0;) {
    if (kernel[i] == 1 && stride[i] == 1 && pad[i] == 0) continue;
    const Shape image{shape[0] * element_count(shape, 2, 2 + i), shape[1], shape[2 + i],
                      element_count(shape, 3 + i, shape.size())};
    y = pool(layer, ops::view(graph, y, image, Layout::channels_last), p,
             {{kernel[i], 1},
              {stride[i], 1},
              {pad[i], 0},
              p.round_mode() == caffe::PoolingParameter::CEIL});
    shape[2 + i] = graph[y].shape[2];
  }
  return ops::view(graph, y, shape, Layout::channels_last);
}

void pooling_layer(Layer& layer) {
  const caffe::PoolingParameter& param = layer.param().pooling_param();
  const bool has_positions = layer.param().top_size() == 2;
  const bool is_by_axis =
      param.has_kernel_shape() || (param.global_pooling() && layer.shape(0).size() != 4);
  if (has_positions && (is_by_axis || param.pool() != caffe::PoolingParameter::MAX))
    Layer::fail("top[1]", "only MAX pooling has a second top, and only with kernel_size");
  if (param.exclude_pad() && (is_by_axis || param.pool() != caffe::PoolingParameter::AVE))
    Layer::fail("pooling_param.exclude_pad", "exclude_pad needs AVE pooling with a kernel_size");
  if (is_by_axis) return layer.add_top(pool_by_axis(layer));
  if (param.has_stride_shape() || param.has_pad_shape())
    Layer::fail("pooling_param", "stride_shape and pad_shape need a kernel_shape");
  require_image(layer);
  const ops::PoolingWindow window = read_pooling_window(param, layer.shape(0));
  if (!has_positions) {
    const TensorId y = pool(layer, layer.bottom(0), param, window);
    return layer.add_top(param.exclude_pad() ? without_padding(layer.graph(), y) : y);
  }
  const ops::MaxPooled pooled = ops::max_pool(layer.graph(), layer.bottom(0), window);
  layer.add_top(pooled.values);
  layer.add_top(pooled.positions);
}

// Level n pools into 2^n bins per side.
void spp_layer(Layer& layer) {
  const caffe::SPPParameter& param = layer.param().spp_param();
  Graph& graph = layer.graph();
  require_image(layer);
  const Shape& shape = layer.shape(0);
  if (param.pyramid_height() == 0) Layer::fail("spp_param", "it needs a pyramid_height above 0");
  std::vector<TensorId> levels;
  for (Index bins = 1; levels.size() < param.pyramid_height(); bins *= 2) {
    ops::PoolingWindow window;
    for (const Index side : {shape[2], shape[3]}) {
      window.kernel.push_back(divide_up(side, bins));
      window.pad.push_back((window.kernel.back() * bins - side + 1) / 2);
      if (window.pad.back() < window.kernel.back()) continue;
      Layer::fail("spp_param.pyramid_height", "{} bins do not fit a side of {}", bins, side);
    }
    window.stride = window.kernel;
    const TensorId y = pool(layer, layer.bottom(0), param, window);
    levels.push_back(param.pyramid_height() == 1
                         ? y
                         : ops::reshape(graph, y, {shape[0], graph[y].count() / shape[0]}));
  }
  layer.add_top(ops::concat(graph, levels, 1));
}

void roi_pooling_layer(Layer& layer) {
  const caffe::ROIPoolingParameter& param = layer.param().roi_pooling_param();
  Graph& graph = layer.graph();
  require_image(layer);
  if (param.pooled_h() == 0 || param.pooled_w() == 0)
    Layer::fail("roi_pooling_param", "it needs a pooled_h and a pooled_w above 0");
  const Shape& shape = layer.shape(1);
  if (shape.empty() || element_count(shape) != shape[0] * ops::RoiGeometry::kRoiValues)
    fail("its second bottom has shape {}, but needs five values for each region", to_string(shape));
  layer.treats_samples(NetGraph::SampleUse::coupled);
  const TensorId rois =
      ops::reshape(graph, layer.bottom(1), {shape[0], ops::RoiGeometry::kRoiValues});
  const Index images = layer.shape(0)[0];
  ops::check_indices(graph, ops::slice(graph, rois, 1, 0, 1), images, std::nullopt,
                     layer.spec().where() + ": a region's image",
                     fmt::format("is not among the {} of the batch", images));
  layer.add_top(
      ops::roi_pool(graph, layer.bottom(0), rois, param.pooled_h(), param.pooled_w(),
                    Layer::positive("roi_pooling_param.spatial_scale", param.spatial_scale())));
}

const RegisterLayer kPooling({.name = "Pooling",
                              .emit = pooling_layer,
                              .tops = {1, 2},
                              .alias = LayerType::Alias{"NdPooling"}});
const RegisterLayer kRoiPooling({.name = "ROIPooling",
                                 .emit = roi_pooling_layer,
                                 .bottoms = {2, 2}});
const RegisterLayer kSpp({.name = "SPP", .emit = spp_layer});

}  // namespace
}  // namespace learner::caffe
