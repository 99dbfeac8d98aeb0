#include "caffe/layers/layer.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "caffe/layers/host_layer.hpp"
#include "caffe/layers/settings.hpp"
#include "compiler/ops/layout.hpp"

namespace learner::caffe {

using compiler::Parameter;
using compiler::ParameterId;

namespace {

Parameter filled(const Shape& shape, const caffe::FillerParameter& filler, const std::string& field,
                 Layout layout) {
  check_shape(shape);
  const ops::Distribution distribution =
      Layer::about(field, [&] { return read_filler(filler, shape); });
  const auto fill = [distribution, shape](const Random& random) {
    return ops::draw_values(distribution, shape, random);
  };
  return {.name = {}, .shape = shape, .layout = layout, .fill = fill};
}

void merge_multipliers(caffe::ParamSpec& earlier, const caffe::ParamSpec& own) {
  if ((earlier.has_lr_mult() && own.has_lr_mult() && earlier.lr_mult() != own.lr_mult()) ||
      (earlier.has_decay_mult() && own.has_decay_mult() &&
       earlier.decay_mult() != own.decay_mult())) {
    Layer::fail("param",
                "an earlier layer gives the shared param \"{}\" another lr_mult or decay_mult",
                own.name());
  }
  earlier.MergeFrom(own);
}

}  // namespace

Layer::Layer(NetContext& context, std::vector<TensorId> bottoms)
    : context_(context),
      namesakes_(context.net.layers_with_blobs(param().name()).size()),
      bottoms_(std::move(bottoms)) {
  if (context.is_rebuild) twin_ = &context.owner->layers[index()];
  if (context.owner == nullptr || context.is_rebuild) return;
  const auto twins = context.owner->layers_with_blobs(param().name());
  if (namesakes_ < twins.size()) twin_ = twins[namesakes_];
}

void Layer::check_blob_count() const {
  const auto blobs = std::ssize(context_.net.layers.back().parameters);
  if (param().param_size() > blobs) {
    fail("param", "it has {} param entries but only {} blobs", param().param_size(), blobs);
  }
  if (blobs > 0 && twin_ != nullptr && blobs != std::ssize(twin_->parameters)) {
    fail("", "it has {} blobs, but the training net's layer of the same name has {}", blobs,
         twin_->parameters.size());
  }
}

TopId Layer::top_behind(int bottom) const {
  const std::vector<NetGraph::Top>& tops = context_.net.tops;
  return std::ranges::find(tops.rbegin(), tops.rend(), param().bottom(bottom), &NetGraph::Top::name)
      ->id;
}

const LayerSpec& Layer::layer_behind(int bottom) const {
  return context_.net.layers[top_behind(bottom).layer].spec;
}

std::optional<DataInputs::Mix> Layer::mix_behind(int bottom) const {
  for (const DataInputs& inputs : context_.net.data) {
    if (inputs.mix && top_behind(bottom) == TopId{inputs.layer, 1}) return inputs.mix;
  }
  return std::nullopt;
}

float Layer::positive(const std::string& field, float value) {
  if (std::isfinite(value) && value > 0) return value;
  fail(field, "{} is {:g}; it must be above 0", field.substr(field.rfind('.') + 1), value);
}

std::size_t Layer::axis(const std::string& field, Index value) const {
  const std::size_t axis = about(field, [&] { return canonical_axis(shape(0), value); });
  if (axis == 0 || axis == graph()[bottom(0)].sample_axis())
    treats_samples(NetGraph::SampleUse::coupled);
  return axis;
}

std::pair<std::size_t, std::size_t> Layer::axes(const std::string& message, Index first,
                                                Index count) const {
  const auto start = static_cast<Index>(axis(message + ".axis", first));
  if (count < 1 || start + count > std::ssize(shape(0))) {
    fail(message + ".num_axes", "its bottom of shape {} has no {} axes from axis {}",
         to_string(shape(0)), count, start);
  }
  for (Index later = start + 1; later < start + count; ++later) axis(message, later);
  return {start, start + count};
}

void Layer::treats_samples(NetGraph::SampleUse treatment) const {
  NetGraph::SampleUse& samples = context_.net.layers.back().samples;
  samples = std::max(samples, treatment);
}

TensorId Layer::weights(const Shape& shape, const caffe::FillerParameter& filler,
                        const std::string& field, Layout layout) {
  return learned(filled(shape, filler, field, layout));
}

TensorId Layer::weights(LiveArray& start) {
  check_shape(start.shape());
  Parameter parameter{.name = {}, .shape = start.shape()};
  if (!context_.is_rebuild)
    parameter.fill = [blob = start.copy()](const Random&) { return blob->values; };
  return learned(std::move(parameter));
}

TensorId Layer::learned(Parameter parameter) {
  const Shape shape = parameter.shape;
  const Layout layout = parameter.layout;
  TensorId tensor = declare(std::move(parameter)).tensor;
  if (index() < context_.request.first_differentiated) tensor = ops::stop_gradient(graph(), tensor);
  // A shared blob keeps its owner's shape and layout.
  return ops::to_layout(graph(), ops::reshape(graph(), tensor, shape), layout);
}

TensorId Layer::frozen_weights(const Shape& shape, const caffe::FillerParameter& filler,
                               const std::string& field) {
  Parameter parameter = filled(shape, filler, field, Layout::plain);
  parameter.rate_multiplier = 0;
  return declare(std::move(parameter)).tensor;
}

Graph::ParameterUse Layer::statistic(const Shape& shape, float start) {
  const auto fill = [=](const Random&) { return std::vector<float>(element_count(shape), start); };
  return declare({.name = {}, .shape = shape, .rate_multiplier = 0, .fill = fill});
}

Graph::ParameterUse Layer::declare(Parameter parameter) {
  std::vector<ParameterId>& declared = context_.net.layers.back().parameters;
  const int index = static_cast<int>(declared.size());
  const caffe::ParamSpec& settings =
      index < param().param_size() ? param().param(index) : caffe::ParamSpec::default_instance();
  parameter.name = indexed(param().name() + std::string(namesakes_, '\''), index);
  const Shape shape = parameter.shape;
  const ParameterId id = find_or_add(std::move(parameter), settings);

  const Parameter& stored = context_.table.parameters[id];
  const bool permissive = settings.share_mode() == caffe::ParamSpec::PERMISSIVE;
  if (permissive ? element_count(stored.shape) != element_count(shape) : stored.shape != shape) {
    if (context_.is_rebuild) {
      fail("",
           "the shapes of its weights depend on the shape of its input: blob {} would be {} "
           "instead of {}",
           index, to_string(shape), to_string(stored.shape));
    }
    fail("", "its blob {} has shape {}, but is shared with {} of shape {}", index, to_string(shape),
         stored.name, to_string(stored.shape));
  }
  declared.push_back(id);
  const auto [entry, is_new] = context_.parameter_tensors.try_emplace(id);
  if (is_new) {
    entry->second = graph().add_tensor(stored.shape, stored.layout);
    graph().parameters.push_back({id, entry->second});
  }
  return {id, entry->second};
}

ParameterId Layer::find_or_add(Parameter parameter, const caffe::ParamSpec& settings) {
  std::vector<Parameter>& parameters = context_.table.parameters;
  const std::size_t index = context_.net.layers.back().parameters.size();
  const bool can_learn = parameter.rate_multiplier != 0;
  const auto shared = context_.shared.find(settings.name());
  ParameterId id = parameters.size();
  caffe::ParamSpec agreed = settings;
  if (twin_ != nullptr && index < twin_->parameters.size()) {
    id = twin_->parameters[index];
  } else if (shared != context_.shared.end()) {
    std::tie(id, agreed) = shared->second;
    merge_multipliers(agreed, settings);
  } else {
    parameters.push_back(std::move(parameter));
  }
  if (!settings.name().empty()) context_.shared[settings.name()] = {id, agreed};
  // Only the net that owns the others is trained.
  if (context_.owner == nullptr && can_learn) {
    parameters[id].rate_multiplier = agreed.lr_mult() * spec().rate_factor;
    parameters[id].decay_multiplier = agreed.decay_mult();
  }
  return id;
}

void Layer::record(std::string name, TensorId tensor) const {
  NetGraph::Layer& own = context_.net.layers.back();
  if (own.recordings++ == 0) own.first_recording = graph().outputs.size();
  const TensorId values = ops::to_layout(graph(), tensor, Layout::plain);
  graph().outputs.push_back({std::move(name), values, 0, true});
}

void Layer::add_metric(const std::vector<TensorId>& recorded, Metric metric) const {
  treats_samples(NetGraph::SampleUse::coupled);
  for (const TensorId tensor : recorded) record(param().name(), tensor);
  context_.net.layers.back().metric = std::move(metric);
}

compiler::Samples Layer::samples_for(const Shape& shape) const {
  if (shape.empty() || shape[0] != graph().batch) return {};
  return {compiler::Samples::Kind::apart, 1, graph().batch};
}

void Layer::add_input(const Shape& shape) {
  const TopId id{index(), static_cast<int>(tops_.size())};
  const auto asked = context_.request.inputs.find(id);
  const TensorId tensor =
      graph().add_input(asked == context_.request.inputs.end() ? shape : asked->second);
  graph()[tensor].samples = samples_for(graph()[tensor].shape);
  add_top(context_.net.inputs[id] = tensor);
}

const Blob& Layer::file_blob(const std::function<Blob()>& read) const {
  return *(context_.net.layers.back().file_blob =
               context_.is_rebuild ? twin_->file_blob : std::make_shared<const Blob>(read()));
}

HostLayer& Layer::host() const {
  std::shared_ptr<HostLayer>& host = context_.net.layers.back().host;
  if (context_.is_rebuild) {
    host = twin_->host;
    if (!context_.request.reshapes_host_layers) return *host;
    for (std::size_t i = 0; i < bottoms_.size(); ++i) host->bottoms[i]->reshape(shape(i));
  } else {
    host = spec().type().make_host(spec());
    for (std::size_t i = 0; i < bottoms_.size(); ++i)
      host->bottoms.push_back(std::make_shared<LiveBlob>(shape(i)));
    for (int i = 0; i < param().top_size(); ++i) {
      const bool in_place = i < param().bottom_size() && param().bottom(i) == param().top(i);
      host->tops.push_back(in_place ? host->bottoms[i] : std::make_shared<LiveBlob>());
    }
    host->setup();
  }
  host->reshape();
  return *host;
}

std::vector<Shape> Layer::host_top_shapes() const {
  const NetRequest& request = context_.request;
  std::vector<Shape> shapes;
  for (int i = 0; i < param().top_size(); ++i) {
    const auto asked = request.host_tops.find({index(), i});
    if (!context_.is_rebuild || request.reshapes_host_layers) {
      shapes.push_back(context_.net.layers.back().host->tops[i]->data->shape());
    } else {
      shapes.push_back(asked != request.host_tops.end() ? asked->second
                                                        : context_.owner->top({index(), i})->shape);
    }
  }
  return shapes;
}

RecordFormat Layer::describe_data() const {
  RecordFormat format = context_.describe_data(spec(), index());
  const std::map<std::size_t, Size>& sizes = context_.request.image_sizes;
  if (const auto size = sizes.find(index()); size != sizes.end()) format.image->size = size->second;
  return format;
}

void Layer::add_data(DataInputs inputs) const {
  inputs.layer = index();

  context_.net.data.push_back(std::move(inputs));
}

}  // namespace learner::caffe
