#include "api/net.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"

namespace learner::api {
namespace {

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

Net::Net(const Context& context, const Path& prototxt, const NetOptions& options)
    : implementation_(std::make_shared<Implementation>(
          api::load_model(context.implementation_, prototxt, options, true))) {}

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
  for (const caffe::NetGraph::Top& top : implementation_->replica->model.nets.front().net.tops) {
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
  return static_cast<int>(api::parameters_of(implementation_->replica->model, layer).size());
}

Array Net::parameter(const std::string& layer, int index) const {
  const engine::Replica& replica = *implementation_->replica;
  const compiler::ParameterId id = api::parameter_of(replica.model, layer, index);
  return api::result_of(*implementation_, [&] {
    return Array{replica.model.table.parameters[id].shape,
                 replica.state.read(backend::State::Part::weights, id)};
  });
}

void Net::set_parameter(const std::string& layer, int index, std::vector<float> values) {
  engine::Replica& replica = *implementation_->replica;
  const compiler::ParameterId id = api::parameter_of(replica.model, layer, index);
  const compiler::Parameter& parameter = replica.model.table.parameters[id];
  api::check_count(parameter.name, parameter.shape, values.size());
  implementation_->context->call([&] { replica.state.overwrite(id, std::move(values)); });
}

Array Net::parameter_gradient(const std::string& layer, int index) {
  const compiler::ParameterId id = api::parameter_of(implementation_->replica->model, layer, index);
  return api::result_of(*implementation_, [&] {
    return api::array_of(implementation_->passes.parameter_gradient(id));
  });
}

void Net::load_weights(const Path& file) {
  Context::Implementation& context = *implementation_->context;
  context.call_together([&] { implementation_->load_weights(file, context.world.root_files()); });
}

void Net::save_weights(const Path& file) const {
  implementation_->save_weights(file, file.extension() == ".h5"
                                          ? caffe::SolverParameter::HDF5
                                          : caffe::SolverParameter::BINARYPROTO);
}

}  // namespace learner
