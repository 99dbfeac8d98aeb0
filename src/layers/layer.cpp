#include "layers/layer.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "layers/filler.hpp"
#include "ops/transpose.hpp"

namespace learner {
namespace {

std::map<std::string, LayerType>& registry() {
  static std::map<std::string, LayerType> types;
  return types;
}

// A multiplier that is 1 may simply not have been set, so a later user of the blob can set it.
void agree_on(float& multiplier, float value, const std::string& name, const char* field) {
  if (multiplier != 1 && multiplier != value) {
    Layer::fail("param", "the shared param \"{}\" has {} {} here, and {} in an earlier layer", name,
                field, value, multiplier);
  }
  multiplier = value;
}

}  // namespace

Layer::Layer(NetContext& context, std::vector<TensorId> bottoms)
    : context_(context), bottoms_(std::move(bottoms)) {}

std::size_t Layer::axis(const std::string& field, Index value) const {
  return about(field, [&] { return canonical_axis(shape(0), value); });
}

TensorId Layer::weights(const Shape& shape, const caffe::FillerParameter& filler,
                        const std::string& field, Layout layout) {
  check_shape(shape);
  const ops::Distribution distribution = about(field, [&] { return read_filler(filler, shape); });
  const auto fill = [distribution, shape](const Random& random) {
    return ops::draw_values(distribution, shape, random);
  };
  const TensorId tensor =
      declare({.name = {}, .shape = shape, .layout = layout, .fill = fill}).tensor;
  // A shared blob keeps its owner's shape and layout.
  return ops::to_layout(graph(), ops::reshape(graph(), tensor, shape), layout);
}

Graph::ParameterUse Layer::statistic(const Shape& shape) {
  const auto zeros = [shape](const Random&) { return std::vector<float>(element_count(shape)); };
  return declare({.name = {}, .shape = shape, .rate_multiplier = 0, .fill = zeros});
}

Graph::ParameterUse Layer::declare(Parameter parameter) {
  std::vector<ParameterId>& declared = context_.net.layers.back().parameters;
  const int index = static_cast<int>(declared.size());
  const caffe::ParamSpec& settings =
      index < param().param_size() ? param().param(index) : caffe::ParamSpec::default_instance();
  parameter.name = indexed(param().name(), index);
  const Shape shape = parameter.shape;
  const ParameterId id = find_or_add(std::move(parameter), settings);

  const Parameter& stored = context_.table.parameters[id];
  const bool permissive = settings.share_mode() == caffe::ParamSpec::PERMISSIVE;
  if (permissive ? element_count(stored.shape) != element_count(shape) : stored.shape != shape) {
    fail("", "its blob {} has shape {}, but is shared with {} of shape {}", index, to_string(shape),
         stored.name, to_string(stored.shape));
  }
  declared.push_back(id);
  for (const Graph::ParameterUse& use : graph().parameters) {
    if (use.parameter == id) return use;
  }
  graph().parameters.push_back({id, graph().add_tensor(stored.shape, stored.layout)});
  return graph().parameters.back();
}

ParameterId Layer::find_or_add(Parameter parameter, const caffe::ParamSpec& settings) {
  std::vector<Parameter>& parameters = context_.table.parameters;
  const std::string& name = settings.name();
  const Net::Layer* twin =
      context_.owner == nullptr ? nullptr : context_.owner->find_layer(param().name());
  const std::size_t index = context_.net.layers.back().parameters.size();

  ParameterId id = parameters.size();
  if (twin != nullptr && index < twin->parameters.size()) {
    id = twin->parameters[index];
  } else if (const auto shared = context_.shared_names.find(name);
             shared != context_.shared_names.end()) {
    id = shared->second;
    if (context_.owner == nullptr && parameter.rate_multiplier != 0) {
      Parameter& owned = parameters[id];
      if (settings.has_lr_mult())
        agree_on(owned.rate_multiplier, settings.lr_mult(), name, "lr_mult");
      if (settings.has_decay_mult()) {
        agree_on(owned.decay_multiplier, settings.decay_mult(), name, "decay_mult");
      }
    }
  } else {
    parameter.rate_multiplier *= settings.lr_mult();
    parameter.decay_multiplier = settings.decay_mult();
    parameters.push_back(std::move(parameter));
  }
  if (!name.empty()) context_.shared_names.emplace(name, id);
  return id;
}

void Layer::add_data(DataInputs inputs) const {
  inputs.layer = context_.net.layers.size() - 1;
  note_batch(graph()[inputs.pixels].shape);
  context_.net.data.push_back(std::move(inputs));
}

void Layer::note_batch(const Shape& top) const {
  check_shape(top);
  if (graph().batch == 0) graph().batch = ChannelSplit(top).outer;
}

RegisterLayer::RegisterLayer(LayerType type) {
  std::string name = type.name;
  registry().emplace(std::move(name), std::move(type));
}

const LayerType& find_layer_type(const std::string& name) {
  if (const auto found = registry().find(name); found != registry().end()) return found->second;
  const std::vector<std::string> known = layer_type_names();
  const std::string hint = did_you_mean(name, known);
  Layer::fail(
      "type", "unknown layer type \"{}\"{}", name,
      hint.empty() ? fmt::format("; the supported types are {}", fmt::join(known, ", ")) : hint);
}

std::vector<std::string> layer_type_names() {
  std::vector<std::string> names;
  for (const auto& entry : registry()) names.push_back(entry.first);
  return names;
}

}  // namespace learner
