#include "ops/convolution.hpp"

#include "layers/layer.hpp"
#include "layers/window.hpp"
#include "ops/affine.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

constexpr std::size_t kMaxSpatialAxes = 3;

Shape to_shape(const google::protobuf::RepeatedField<std::uint32_t>& values) {
  return {values.begin(), values.end()};
}

ops::ConvolutionWindow read_window(const caffe::ConvolutionParameter& p, std::size_t axes) {
  const WindowSetting stride{.field = "convolution_param.stride",
                             .values = to_shape(p.stride()),
                             .height = if_set(p.has_stride_h(), p.stride_h()),
                             .width = if_set(p.has_stride_w(), p.stride_w()),
                             .fallback = 1};
  const WindowSetting pad{.field = "convolution_param.pad",
                          .values = to_shape(p.pad()),
                          .height = if_set(p.has_pad_h(), p.pad_h()),
                          .width = if_set(p.has_pad_w(), p.pad_w()),
                          .fallback = 0,
                          .least = 0};
  const WindowSetting dilation{
      .field = "convolution_param.dilation", .values = to_shape(p.dilation()), .fallback = 1};
  return {stride.resolve(axes), pad.resolve(axes), dilation.resolve(axes), p.group()};
}

Shape weight_shape(const caffe::ConvolutionParameter& p, Index channels, std::size_t axes) {
  if (p.num_output() == 0)
    Layer::fail("convolution_param.num_output", "it needs a num_output above 0");
  if (p.group() == 0 || channels % p.group() != 0 || p.num_output() % p.group() != 0) {
    Layer::fail("convolution_param.group",
                "group {} must divide both the {} input channels and num_output {}", p.group(),
                channels, p.num_output());
  }
  const WindowSetting kernel{.field = "convolution_param.kernel_size",
                             .values = to_shape(p.kernel_size()),
                             .height = if_set(p.has_kernel_h(), p.kernel_h()),
                             .width = if_set(p.has_kernel_w(), p.kernel_w())};
  Shape shape = kernel.resolve(axes);
  shape.insert(shape.begin(), {p.num_output(), channels / p.group()});
  return shape;
}

// `shape` with its first `count` axes replaced by `front`.
Shape with_front(const Shape& shape, std::size_t count, Shape front) {
  front.insert(front.end(), shape.begin() + static_cast<Index>(count), shape.end());
  return front;
}

void convolution_layer(Layer& layer) {
  const caffe::ConvolutionParameter& param = layer.param().convolution_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(0);
  const std::size_t axis = layer.axis("convolution_param.axis", param.axis());
  const std::size_t axes = shape.size() - axis - 1;
  if (axes < 1 || axes > kMaxSpatialAxes) {
    fail("its bottom of shape {} has {} spatial axes; a convolution takes 1 to {}",
         to_string(shape), axes, kMaxSpatialAxes);
  }
  if (layer.param().top_size() != layer.param().bottom_size())
    fail("it needs a top for each bottom");

  const ops::ConvolutionWindow window = read_window(param, axes);
  const TensorId weights =
      layer.weights(weight_shape(param, shape[axis], axes), param.weight_filler(),
                    "convolution_param.weight_filler", Layout::channels_last);
  const TensorId bias = param.bias_term() ? layer.weights({param.num_output()}, param.bias_filler(),
                                                          "convolution_param.bias_filler")
                                          : TensorId::none;
  const Shape leading(shape.begin(), shape.begin() + static_cast<Index>(axis));
  for (const TensorId bottom : layer.bottoms()) {
    if (graph[bottom].shape != shape) {
      fail("its bottoms have shapes {} and {}, which must be equal", to_string(shape),
           to_string(graph[bottom].shape));
    }
    const TensorId x =
        ops::reshape(graph, bottom, with_front(shape, axis, {element_count(leading)}));
    TensorId y = ops::convolution(graph, x, weights, window);
    if (bias != TensorId::none) y = ops::affine(graph, y, {.shift = bias});
    layer.add_top(ops::reshape(graph, y, with_front(graph[y].shape, 1, leading)));
  }
}

const RegisterLayer kConvolution({.name = "Convolution",
                                  .emit = convolution_layer,
                                  .bottoms = {1, LayerType::kAny},
                                  .tops = {1, LayerType::kAny}});

}  // namespace
}  // namespace learner
