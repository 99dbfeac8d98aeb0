#include <algorithm>

#include "caffe/layers/layer.hpp"
#include "caffe/layers/settings.hpp"
#include "compiler/ops/affine.hpp"
#include "compiler/ops/convolution.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::caffe {
namespace {

constexpr std::size_t kMaxSpatialAxes = 3;

Shape to_sizes(const google::protobuf::RepeatedField<std::uint32_t>& values) {
  return {values.begin(), values.end()};
}

ops::ConvolutionWindow read_window(const caffe::ConvolutionParameter& p, std::size_t axes) {
  const WindowSetting stride{.field = "convolution_param.stride",
                             .values = to_sizes(p.stride()),
                             .height = if_set(p.has_stride_h(), p.stride_h()),
                             .width = if_set(p.has_stride_w(), p.stride_w()),
                             .fallback = 1};
  const WindowSetting pad{.field = "convolution_param.pad",
                          .values = to_sizes(p.pad()),
                          .height = if_set(p.has_pad_h(), p.pad_h()),
                          .width = if_set(p.has_pad_w(), p.pad_w()),
                          .fallback = 0,
                          .least = 0};
  const WindowSetting dilation{
      .field = "convolution_param.dilation", .values = to_sizes(p.dilation()), .fallback = 1};
  return {stride.resolve(axes), pad.resolve(axes), dilation.resolve(axes), p.group()};
}

Shape read_kernel(const caffe::ConvolutionParameter& p, std::size_t axes) {
  return WindowSetting{.field = "convolution_param.kernel_size",
                       .values = to_sizes(p.kernel_size()),
                       .height = if_set(p.has_kernel_h(), p.kernel_h()),
                       .width = if_set(p.has_kernel_w(), p.kernel_w())}
      .resolve(axes);
}

Shape weight_shape(const caffe::ConvolutionParameter& p, Index channels, std::size_t axes,
                   bool is_transposed) {
  if (p.num_output() == 0)
    Layer::fail("convolution_param.num_output", "it needs a num_output above 0");
  if (p.group() == 0 || channels % p.group() != 0 || p.num_output() % p.group() != 0) {
    Layer::fail("convolution_param.group",
                "group {} must divide both the {} input channels and num_output {}", p.group(),
                channels, p.num_output());
  }
  Shape shape = read_kernel(p, axes);
  const Index filters = p.num_output();
  shape.insert(shape.begin(), {is_transposed ? channels : filters,
                               (is_transposed ? filters : channels) / p.group()});
  return shape;
}

// `shape` with its first `count` axes replaced by `front`.
Shape with_front(const Shape& shape, std::size_t count, Shape front) {
  front.insert(front.end(), shape.begin() + static_cast<Index>(count), shape.end());
  return front;
}

// Where the bottom has its channels, and how many axes follow them.
struct Axes {
  explicit Axes(const Layer& layer)
      : channels(layer.axis("convolution_param.axis", layer.param().convolution_param().axis())),
        spatial(layer.shape(0).size() - channels - 1) {
    if (spatial < 1 || spatial > kMaxSpatialAxes) {
      fail("its bottom of shape {} has {} spatial axes; a convolution takes 1 to {}",
           to_string(layer.shape(0)), spatial, kMaxSpatialAxes);
    }
  }

  std::size_t channels, spatial;
};

// Adds a top for each bottom. `convolve` sees all axes before the channels as one.
template <class Convolve>
void add_tops(Layer& layer, const Axes& axes, const Convolve& convolve) {
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  if (layer.param().top_size() != layer.param().bottom_size())
    fail("it needs a top for each bottom");
  const Shape leading(shape.begin(), shape.begin() + static_cast<Index>(axes.channels));
  for (const TensorId bottom : layer.bottoms()) {
    if (graph[bottom].shape != shape) {
      fail("its bottoms have shapes {} and {}, which must be equal", to_string(shape),
           to_string(graph[bottom].shape));
    }
    const TensorId y = convolve(
        ops::reshape(graph, bottom, with_front(shape, axes.channels, {element_count(leading)})));
    Shape top = with_front(graph[y].shape, 1, leading);
    if (layer.param().convolution_param().drop_unit_axes())
      top.erase(std::remove(top.begin() + std::ssize(leading) + 1, top.end(), 1), top.end());
    layer.add_top(ops::reshape(graph, y, top));
  }
}

void add_convolution(Layer& layer, const caffe::ConvolutionParameter& param, bool is_transposed) {
  Graph& graph = layer.graph();
  const Axes axes(layer);
  const ops::ConvolutionWindow window = read_window(param, axes.spatial);
  const TensorId weights = layer.weights(
      weight_shape(param, layer.shape(0)[axes.channels], axes.spatial, is_transposed),
      param.weight_filler(), "convolution_param.weight_filler", Layout::channels_last);
  const TensorId bias = param.bias_term() ? layer.weights({param.num_output()}, param.bias_filler(),
                                                          "convolution_param.bias_filler")
                                          : TensorId::none;
  add_tops(layer, axes, [&](TensorId x) {
    const TensorId y =
        (is_transposed ? ops::deconvolution : ops::convolution)(graph, x, weights, window);
    return bias == TensorId::none ? y : ops::affine(graph, y, {.shift = bias});
  });
}

template <bool kIsTransposed>
void convolution_layer(Layer& layer) {
  add_convolution(layer, layer.param().convolution_param(), kIsTransposed);
}

void depthwise_layer(Layer& layer) {
  caffe::ConvolutionParameter param = layer.param().convolution_param();
  param.set_group(layer.shape(0)[Axes(layer).channels]);
  param.set_num_output(param.group());
  add_convolution(layer, param, false);
}

// A convolution of each channel with one filter for each value of the kernel, which picks it.
void im2col_layer(Layer& layer) {
  constexpr Index kMostFilterValues = Index{1} << 26;
  const caffe::ConvolutionParameter& param = layer.param().convolution_param();
  const Axes axes(layer);
  ops::ConvolutionWindow window = read_window(param, axes.spatial);
  window.groups = layer.shape(0)[axes.channels];
  Shape shape = read_kernel(param, axes.spatial);
  check_shape(shape);
  const Index taps = element_count(shape);
  if (taps * window.groups > kMostFilterValues / taps)
    fail(
        "its number of channels times the square of its number of kernel values exceeds the limit "
        "of {}",
        kMostFilterValues);
  shape.insert(shape.begin(), {window.groups * taps, 1});
  std::vector<float> picks(element_count(shape));
  for (Index filter = 0; filter < shape[0]; ++filter) picks[filter * taps + filter % taps] = 1;
  const TensorId filters = layer.graph().add_constant(shape, picks);
  add_tops(layer, axes,
           [&](TensorId x) { return ops::convolution(layer.graph(), x, filters, window); });
}

void drop_unit_axes(caffe::LayerParameter& param) {
  param.mutable_convolution_param()->set_drop_unit_axes(true);
}

LayerType convolution_type(std::string name, void (*emit)(Layer&),
                           std::optional<LayerType::Alias> alias = {}) {
  return {.name = std::move(name),
          .emit = emit,
          .bottoms = kSome,
          .tops = kSome,
          .alias = std::move(alias),
          .has_matrix = true};
}

const RegisterLayer kConvolution(convolution_type("Convolution", convolution_layer<false>,
                                                  LayerType::Alias{"NdConvolution",
                                                                   drop_unit_axes}));
const RegisterLayer kDeconvolution(convolution_type("Deconvolution", convolution_layer<true>));
const RegisterLayer kDepthwiseConvolution(convolution_type("DepthwiseConvolution",
                                                           convolution_layer<false>));
const RegisterLayer kConvolutionDepthwise({.name = "ConvolutionDepthwise",
                                           .emit = depthwise_layer,
                                           .has_matrix = true});
const RegisterLayer kIm2col({.name = "Im2col", .emit = im2col_layer});

}  // namespace
}  // namespace learner::caffe
