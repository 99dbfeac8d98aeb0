// Layers whose tops come from neither a bottom nor a database.

#include "caffe/layers/layer.hpp"
#include "caffe/layers/settings.hpp"

namespace learner::caffe {
namespace {

Shape to_shape(const caffe::BlobShape& shape) { return {shape.dim().begin(), shape.dim().end()}; }

// A setting that is given once for all tops, or once for each.
template <class Repeated>
auto for_top(const Layer& layer, const Repeated& values, int top, const std::string& field) {
  const int tops = layer.param().top_size();
  if (values.size() != 1 && values.size() != tops) {
    Layer::fail(field, "it has {} tops and {} values of {}; give one, or one for each top", tops,
                values.size(), field);
  }
  return values[values.size() == 1 ? 0 : top];
}

void input_layer(Layer& layer) {
  for (int top = 0; top < layer.param().top_size(); ++top) {
    const Shape shape =
        to_shape(for_top(layer, layer.param().input_param().shape(), top, "input_param.shape"));
    layer.add_input(shape);
  }
}

Shape dummy_shape(const Layer& layer, int top) {
  const caffe::DummyDataParameter& param = layer.param().dummy_data_param();
  if (param.num().empty()) {
    return to_shape(for_top(layer, param.shape(), top, "dummy_data_param.shape"));
  }
  if (!param.shape().empty()) Layer::fail("dummy_data_param.num", "give shape or num, not both");
  return {for_top(layer, param.num(), top, "dummy_data_param.num"),
          for_top(layer, param.channels(), top, "dummy_data_param.channels"),
          for_top(layer, param.height(), top, "dummy_data_param.height"),
          for_top(layer, param.width(), top, "dummy_data_param.width")};
}

void dummy_data_layer(Layer& layer) {
  const auto& fillers = layer.param().dummy_data_param().data_filler();
  const std::string field = "dummy_data_param.data_filler";
  for (int top = 0; top < layer.param().top_size(); ++top) {
    const Shape shape = dummy_shape(layer, top);
    const caffe::FillerParameter filler =
        fillers.empty() ? caffe::FillerParameter() : for_top(layer, fillers, top, field);
    const auto distribution = Layer::about(field, [&] { return read_filler(filler, shape); });
    // These fillers scale their values by the first axis.
    if (filler.variance_norm() != caffe::FillerParameter::FAN_IN || filler.sparse() >= 0)
      layer.treats_samples(NetGraph::SampleUse::coupled);
    layer.add_top(ops::fill(layer.graph(), shape, distribution, layer.spec().random_key() + top,
                            layer.samples_for(shape)));
  }
}

std::optional<float> dummy_constant(const caffe::LayerParameter& param, int top) {
  const auto& fillers = param.dummy_data_param().data_filler();
  if (fillers.empty()) return 0;
  const caffe::FillerParameter& filler = fillers[fillers.size() == 1 ? 0 : top];
  return filler.type() == "constant" ? std::optional(filler.value()) : std::nullopt;
}

void parameter_layer(Layer& layer) {
  const caffe::ParameterParameter& param = layer.param().parameter_param();
  layer.add_top(layer.weights(to_shape(param.shape()), param.filler(), "parameter_param.filler"));
}

const RegisterLayer kInput(
    {.name = "Input", .emit = input_layer, .bottoms = {0, 0}, .tops = kSome, .role = Role::input});
const RegisterLayer kDummyData({.name = "DummyData",
                                .emit = dummy_data_layer,
                                .bottoms = {0, 0},
                                .tops = {1, LayerType::kAny},
                                .constant_top = dummy_constant});
const RegisterLayer kParameter({.name = "Parameter", .emit = parameter_layer, .bottoms = {0, 0}});

}  // namespace
}  // namespace learner::caffe
