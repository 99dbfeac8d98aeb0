#include "train/snapshot.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/text.hpp"
#include "engine/weights.hpp"

namespace learner::train {

using backend::State;
using caffe::NetGraph;
using compiler::ParameterId;
using engine::Model;

namespace {

// A weights file beside the state is preferred, so that snapshots can be moved, copied and renamed.
Path find_weights(const Path& file, const std::string& named, const JobFiles& files) {
  std::string twin = file.filename();
  constexpr std::string_view kKind = ".solverstate";
  if (const std::size_t at = twin.rfind(kKind); at != std::string::npos) {
    twin.replace(at, kKind.size(), ".caffemodel");
    if (files.has_file(file.parent_path() / twin)) return file.parent_path() / twin;
  }
  Path beside = file.parent_path() / Path(named).filename();
  if (files.has_file(beside)) return beside;
  return with_context(file.string(), [&] { return files.find(named, file, "its weights file"); });
}

// The first net was built first, so its parameters start the table, in the order of Caffe's
// optimizer state.
std::size_t trained_parameters(const Model& model) {
  return model.nets.front().net.graph.parameters.size();
}

// The trained parameters, in the order of the optimizer state of a net that had these layers with
// blobs.
std::vector<ParameterId> history_order(const NetGraph& net,
                                       const std::vector<std::string>& layers) {
  std::map<std::string, std::size_t> earlier;  // How many of each name.
  std::vector<ParameterId> order;
  std::set<ParameterId> seen;
  for (const std::string& name : layers) {
    const std::vector<const NetGraph::Layer*> namesakes = net.layers_with_blobs(name);
    const std::size_t turn = earlier[name]++;
    if (turn >= namesakes.size()) continue;
    for (const ParameterId id : namesakes[turn]->parameters) {
      if (seen.insert(id).second) order.push_back(id);
    }
  }
  return order;
}

std::vector<std::string> layers_of(const NetGraph& net) {
  std::vector<std::string> names;
  for (const NetGraph::Layer& layer : net.layers) {
    if (!layer.parameters.empty()) names.push_back(layer.spec.param.name());
  }
  return names;
}

// An HDF5 snapshot that does not list its layers must be assumed to belong to this net.
std::vector<ParameterId> history_order(const NetGraph& net, const Snapshot& snapshot) {
  std::vector<std::string> layers;
  if (const auto& position = snapshot.state.position)
    layers.assign(position->layers().begin(), position->layers().end());
  if (layers.empty() && snapshot.weights.is_in_order) {
    for (const caffe::LayerBlobs& layer : snapshot.weights.layers) layers.push_back(layer.name);
  }
  const std::vector<ParameterId> order = history_order(net, layers);
  return order.size() == net.graph.parameters.size() ? order : history_order(net, layers_of(net));
}

// The lists of a .solverstate.
std::vector<State::Part> stored_parts(const Model& model, bool has_trained_weights) {
  std::vector parts{State::Part::history};
  if (model.layout.histories > 1) parts.push_back(State::Part::second_history);
  if (has_trained_weights) parts.push_back(State::Part::weights);
  return parts;
}

// Calls visit(part, parameter) in the order of a .solverstate.
template <class Visit>
void for_histories(const std::vector<State::Part>& parts, const std::vector<ParameterId>& order,
                   const Visit& visit) {
  for (const State::Part part : parts) {
    for (const ParameterId id : order) visit(part, id);
  }
}

// HDF5 files keep blobs under their layer's name.
void check_names_fit_hdf5(const NetGraph& net) {
  std::set<std::string> paths;
  for (const NetGraph::Layer& layer : net.layers) {
    if (layer.parameters.empty()) continue;
    const std::string& name = layer.spec.param.name();
    const std::vector<std::string> parts = split(name, '/');
    const bool is_path = !name.empty() && fmt::format("{}", fmt::join(parts, "/")) == name &&
                         std::ranges::count(parts, ".") == 0;
    bool is_free = is_path && paths.insert(name).second;
    for (std::size_t i = 0; i < layer.parameters.size(); ++i)
      is_free = is_free && paths.insert(fmt::format("{}/{}", name, i)).second;
    if (!is_free)
      layer.spec.fail("name",
                      "HDF5 snapshots need a simple, unique name for each layer that has blobs");
  }
}

// Returns the file's checksum.
std::uint64_t write_model(OutputFile& file, const Model& model, const backend::StateCopy& copy,
                          const SnapshotOptions& options) {
  const std::string bytes = caffe::weights_bytes(
      engine::net_with_weights(model, copy, options.has_diffs), options.notes, options.format);
  file.write(bytes);
  file.sync();
  return checksum(bytes);
}

}  // namespace

bool plans_snapshots(const caffe::SolverParameter& param) {
  return param.snapshot() > 0 || param.snapshot_epochs() > 0 || param.snapshot_after_train() ||
         param.snapshot_minutes() > 0 || !param.snapshot_best().empty();
}

Snapshot read_snapshot(const Path& file, const JobFiles& files) {
  caffe::StoredState state = caffe::parse_solver_state(files.read(file), file);
  const Path model = find_weights(file, state.model, files);
  const std::string bytes = files.read(model);
  if (state.position && state.position->model_checksum() != checksum(bytes)) {
    fail("{} is damaged, or is not the model that {} was saved with", model.string(),
         file.string());
  }
  return {file, std::move(state), caffe::parse_weights(bytes, model)};
}

void restore(engine::Replica& replica, const Snapshot& snapshot) {
  const std::vector<caffe::Blob>& history = snapshot.state.history;
  const auto& position = snapshot.state.position;
  const std::vector<State::Part> parts =
      stored_parts(replica.model, position && position->weights_are_averaged());
  const std::size_t count = trained_parameters(replica.model) * parts.size();
  if (history.size() != count) {
    fail(
        "{} has optimizer state for {} blobs, but the net has {}; to start a changed net or solver "
        "type from it, give its .caffemodel to --weights",
        snapshot.file.string(), history.size(), count);
  }
  for (const std::string& layer : engine::initialise_weights(replica, {snapshot.weights}).filled) {
    if (replica.model.nets.front().net.layers_with_blobs(layer).empty()) continue;
    fail("{} has no weights for layer \"{}\"; to start a changed net from it, give it to --weights",
         snapshot.weights.file.string(), layer);
  }
  auto next = history.begin();
  const std::vector<ParameterId> order = history_order(replica.model.nets.front().net, snapshot);
  for_histories(parts, order, [&](State::Part part, ParameterId id) {
    const compiler::Parameter& parameter = replica.model.table.parameters[id];
    const caffe::Blob& stored = *next++;
    if (!stored.fits(parameter.shape)) {
      fail("{} has optimizer state of shape {} for {}, which has shape {}", snapshot.file.string(),
           to_string(stored.shape), parameter.name, to_string(parameter.shape));
    }
    replica.state.write(part, id, stored.values);
  });
  if (!position || position->larc_cosines_size() != std::ssize(order)) return;
  std::vector<float> cosines(order.size());
  for (int i = 0; i < std::ssize(order); ++i) cosines[order[i]] = position->larc_cosines(i);
  replica.state.write_cosines(cosines);
}

std::string SnapshotOptions::name(int iteration, const char* kind) const {
  return fmt::format("{}_iter_{}.{}{}", prefix, iteration, kind, is_hdf5() ? ".h5" : "");
}

void check_weights_fit_format(const Model& model, const SnapshotOptions& options) {
  const NetGraph& net = model.nets.front().net;
  if (options.format == caffe::SolverParameter::HDF5) check_names_fit_hdf5(net);
  // The optimizer state may be larger than the weights.
  const int copies = std::max<int>(options.has_diffs ? 2 : 1,
                                   stored_parts(model, model.layout.average_bytes > 0).size());
  std::size_t bytes = net.name.size() + options.notes.ByteSizeLong();
  for (const NetGraph::Layer& layer : net.layers) {
    bytes +=
        layer.spec.param.ByteSizeLong() + compiler::kAlignment;  // With room for the blobs' shapes.
    for (const ParameterId id : layer.parameters)
      bytes += copies * compiler::padded_bytes(model.table.parameters[id]);
  }
  if (bytes > kMaxFileBytes) {
    net.origin.fail("", "a snapshot would have a file of {}, but a file holds at most 2 GiB",
                    format_bytes(bytes));
  }
}

void write_snapshot(const Model& model, const backend::StateCopy& copy,
                    const SnapshotOptions& options, Progress progress) {
  OutputFile model_file(options.name(progress.iteration, "caffemodel"), Existing::renewed);
  progress.position.set_model_checksum(write_model(model_file, model, copy, options));

  caffe::SolverState state;
  state.set_iter(progress.iteration);
  state.set_learned_net(options.name(progress.iteration, "caffemodel"));
  state.set_current_step(progress.rate_step);
  const NetGraph& net = model.nets.front().net;
  const std::vector<std::string> layers = layers_of(net);
  for (const std::string& name : layers) progress.position.add_layers(name);
  if (model.layout.average_bytes > 0) progress.position.set_weights_are_averaged(true);
  for_histories(stored_parts(model, progress.position.weights_are_averaged()),
                history_order(net, layers), [&](State::Part part, ParameterId id) {
                  caffe::to_proto(model.table.parameters[id].shape, copy.read(part, id),
                                  *state.add_history());
                });
  std::vector<float> cosines = copy.cosines();
  cosines.resize(trained_parameters(model));
  if (std::ranges::count(cosines, 0.0F) < std::ssize(cosines))
    progress.position.mutable_larc_cosines()->Add(cosines.begin(), cosines.end());
  OutputFile state_file(options.name(progress.iteration, "solverstate"), Existing::renewed);
  state_file.write(caffe::solver_state_bytes(state, std::move(progress.position), options.format));
  state_file.sync();

  model_file.commit();
  state_file.commit();
}

}  // namespace learner::train
