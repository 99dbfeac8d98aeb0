#include "ops/pooling.hpp"

#include "layers/layer.hpp"
#include "layers/window.hpp"

namespace learner {
namespace {

Shape list_of(bool is_set, Index value) { return is_set ? Shape{value} : Shape{}; }

ops::PoolingWindow read_window(const caffe::PoolingParameter& p, const Shape& shape) {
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

void pooling_layer(Layer& layer) {
  const caffe::PoolingParameter& param = layer.param().pooling_param();
  if (layer.shape(0).size() != 4) {
    fail("its bottom has shape {}, but pooling needs four axes", to_string(layer.shape(0)));
  }
  const ops::PoolingWindow window = read_window(param, layer.shape(0));
  const bool wants_positions = layer.param().top_size() == 2;
  if (param.pool() == caffe::PoolingParameter::MAX) {
    const ops::MaxPooled pooled = ops::max_pool(layer.graph(), layer.bottom(0), window);
    layer.add_top(pooled.values);
    if (wants_positions) layer.add_top(pooled.positions);
  } else if (param.pool() == caffe::PoolingParameter::AVE) {
    if (wants_positions) Layer::fail("top[1]", "only MAX pooling has a second top");
    layer.add_top(ops::average_pool(layer.graph(), layer.bottom(0), window));
  } else {
    Layer::fail("pooling_param.pool", "STOCHASTIC pooling is not supported; use MAX or AVE");
  }
}

const RegisterLayer kPooling({.name = "Pooling", .emit = pooling_layer, .tops = {1, 2}});

}  // namespace
}  // namespace learner
