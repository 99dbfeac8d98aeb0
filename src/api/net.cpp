#include "api/net.hpp"

#include <algorithm>
#include <set>

#include "base/outputs.hpp"
#include "base/text.hpp"
#include "engine/preprocessing.hpp"
#include "engine/weights.hpp"
#include "train/snapshot.hpp"

namespace learner::api {
namespace {

struct LoadedModel {
  LoadedModel(Context::Implementation& context, const engine::ModelSpec& spec, std::uint64_t seed)
      : model(spec), replica(context.world, context.device(), model, seed) {}

  const engine::Model model;
  engine::Replica replica;
};

caffe::NetSpec read_layers(const Path& prototxt, const NetOptions& options, const JobFiles& files) {
  caffe::NetState state;
  state.set_phase(options.phase == NetOptions::Phase::train ? caffe::TRAIN : caffe::TEST);
  state.set_level(options.level);
  for (const std::string& stage : options.stages) state.add_stage(stage);
  return caffe::select_layers(caffe::read_net(prototxt, files), state.phase(), state);
}

// The training metadata that was stored with the weights is saved with them again.
wire::WeightsFile notes_for(const engine::Model& model,
                            const std::vector<caffe::Weights>& weights) {
  wire::WeightsFile notes = engine::notes_of(model);
  if (const auto stored = caffe::stored_preprocessing(weights))
    *notes.mutable_preprocessing() = *stored;
  if (!notes.vocabulary().empty()) return notes;
  for (const wire::Vocabulary& words : engine::stored_names(weights).vocabularies)
    *notes.add_vocabulary() = words;
  return notes;
}

// If several layers have the name, returns the first or the last.
std::size_t layer_named(const caffe::NetSpec& net, const std::string& name, bool is_last = false) {
  std::vector<std::string> names;
  names.reserve(net.layers.size());
  for (const caffe::LayerSpec& layer : net.layers) names.push_back(layer.param.name());
  if (std::ranges::count(names, name) == 0)
    net.origin.fail("", "the net has no layer \"{}\"{}", name, did_you_mean(name, names));
  return is_last ? std::find(names.rbegin(), names.rend(), name).base() - names.begin() - 1
                 : std::ranges::find(names, name) - names.begin();
}

std::vector<compiler::ParameterId> parameters_of(const engine::Model& model,
                                                 const std::string& layer) {
  const auto namesakes = model.nets.front().net.layers_with_blobs(layer);
  if (!namesakes.empty()) return namesakes.front()->parameters;
  return model.nets.front().net.layers[layer_named(model.specs.front(), layer)].parameters;
}

compiler::ParameterId parameter_of(const engine::Model& model, const std::string& layer,
                                   int index) {
  const std::vector<compiler::ParameterId> all = parameters_of(model, layer);
  if (index >= 0 && index < std::ssize(all)) return all[index];
  fail("layer \"{}\" has {}, so there is no parameter {}", layer,
       counted(std::ssize(all), "parameter"), index);
}

void check_count(const std::string& what, const Shape& shape, std::size_t values) {
  with_context(what, [&] { check_shape(shape); });
  if (static_cast<Index>(values) != element_count(shape))
    fail("{} has shape {}, but there are {} values for it", what, to_string(shape), values);
}

Array array_of(const caffe::Blob& blob) { return {blob.shape, blob.values}; }

// Calls `action` as a call into the library, and returns its result.
template <class Action>
auto result_of(Net::Implementation& net, const Action& action) {
  decltype(action()) result;
  net.context->call([&] { result = action(); });
  return result;
}

}  // namespace
}  // namespace learner::api

namespace learner {

Net::Net(const Context& context, const Path& prototxt, const NetOptions& options) {
  Context::Implementation& own = *context.implementation_;
  own.call_together([&] {
    const JobFiles files = own.world.root_files();
    const caffe::NetSpec layers = api::read_layers(prototxt, options, files);
    std::vector<caffe::Weights> weights = caffe::read_weights(options.weights, files);
    // No gradient accumulation, because the caller reads and sets blobs as whole batches.
    const engine::Budget budget =
        engine::budget_on(own.world, own.device(), {.accumulates = false});
    const auto loaded = std::make_shared<api::LoadedModel>(
        own,
        engine::ModelSpec{{layers},
                          data::source_opener(engine::stored_names(weights)),
                          own.device().target(),
                          {},
                          budget},
        options.seed);
    implementation_ = std::make_shared<Implementation>(
        context.implementation_, loaded, loaded->replica, api::notes_for(loaded->model, weights));
    if (weights.empty()) {
      engine::initialise_weights(loaded->replica, {});
    } else {
      engine::load_all_weights(loaded->replica, std::move(weights));
    }
  });
}

Net::Net(std::shared_ptr<Implementation> implementation)
    : implementation_(std::move(implementation)) {}

std::vector<std::string> Net::layer_names() const {
  std::vector<std::string> names;
  for (const caffe::LayerSpec& layer : implementation_->passes.spec().layers)
    names.push_back(layer.param.name());
  return names;
}

std::vector<std::string> Net::blob_names() const {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const caffe::NetGraph::Top& top : implementation_->replica.model.nets.front().net.tops) {
    if (seen.insert(top.name).second) names.push_back(top.name);
  }
  return names;
}

Shape Net::shape(const std::string& blob) const { return implementation_->passes.shape(blob); }

void Net::set_input(const std::string& blob, Array values) {
  api::check_count(fmt::format("the blob \"{}\"", blob), values.shape, values.values.size());
  implementation_->passes.set_input(blob, {std::move(values.shape), std::move(values.values)});
}

void Net::reshape(const std::string& blob, const Shape& shape) {
  with_context(fmt::format("the blob \"{}\"", blob), [&] { check_shape(shape); });
  set_input(blob, {shape, std::vector<float>(element_count(shape))});
}

double Net::forward(const LayerRange& layers) {
  api::Passes& passes = implementation_->passes;
  const caffe::NetSpec& net = passes.spec();
  const std::size_t first = layers.first.empty() ? 0 : api::layer_named(net, layers.first);
  const std::size_t last =
      layers.last.empty() ? net.layers.size() - 1 : api::layer_named(net, layers.last, true);
  if (last < first) fail("layer \"{}\" comes before layer \"{}\"", layers.last, layers.first);
  return api::result_of(*implementation_, [&] { return passes.forward(first, last); });
}

Array Net::blob(const std::string& name) {
  return api::result_of(*implementation_,
                        [&] { return api::array_of(implementation_->passes.blob(name)); });
}

void Net::set_gradient(const std::string& blob, std::vector<float> values) {
  implementation_->passes.set_gradient(blob, std::move(values));
}

void Net::backward() {
  implementation_->context->call([&] { implementation_->passes.backward(); });
}

Array Net::gradient(const std::string& blob) {
  return api::result_of(*implementation_,
                        [&] { return api::array_of(implementation_->passes.gradient(blob)); });
}

int Net::parameter_count(const std::string& layer) const {
  return static_cast<int>(api::parameters_of(implementation_->replica.model, layer).size());
}

Array Net::parameter(const std::string& layer, int index) const {
  const engine::Replica& replica = implementation_->replica;
  const compiler::ParameterId id = api::parameter_of(replica.model, layer, index);
  return api::result_of(*implementation_, [&] {
    return Array{replica.model.table.parameters[id].shape,
                 replica.state.read(backend::State::Part::weights, id)};
  });
}

void Net::set_parameter(const std::string& layer, int index, std::vector<float> values) {
  engine::Replica& replica = implementation_->replica;
  const compiler::ParameterId id = api::parameter_of(replica.model, layer, index);
  const compiler::Parameter& parameter = replica.model.table.parameters[id];
  api::check_count(parameter.name, parameter.shape, values.size());
  implementation_->context->call(
      [&] { implementation_->passes.set_parameter(id, std::move(values)); });
}

Array Net::parameter_gradient(const std::string& layer, int index) {
  const compiler::ParameterId id = api::parameter_of(implementation_->replica.model, layer, index);
  return api::result_of(*implementation_, [&] {
    return api::array_of(implementation_->passes.parameter_gradient(id));
  });
}

void Net::load_weights(const Path& file) {
  engine::Replica& replica = implementation_->replica;
  implementation_->context->call_together([&] {
    engine::load_weights(
        replica, std::move(caffe::read_weights({file}, replica.world.root_files()).front()));
  });
}

void Net::save_weights(const Path& file) const {
  const engine::Replica& replica = implementation_->replica;
  implementation_->context->call([&] {
    backend::StateCopy copy(replica.state);
    copy.take();
    const auto format = file.extension() == ".h5" ? caffe::SolverParameter::HDF5
                                                  : caffe::SolverParameter::BINARYPROTO;
    train::check_weights_fit_format(replica.model, {"", format, false, implementation_->notes});
    prepare_output(file, Existing::renewed);
    write_output(file,
                 caffe::weights_bytes(engine::net_with_weights(replica.model, copy, false),
                                      implementation_->notes, format),
                 Existing::renewed);
  });
}

}  // namespace learner
