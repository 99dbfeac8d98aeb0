#include "train/snapshot.hpp"

#include <algorithm>

#include "format/solver_state.hpp"
#include "report/caffe_log.hpp"
#include "train/weights.hpp"

namespace learner {
namespace {

constexpr std::uint32_t kFormatVersion = 1;

// The model beside the state comes first, so that a folder of snapshots can be moved or copied.
Path find_weights(const Path& file, const std::string& named, const JobFiles& files) {
  Path beside = file.parent_path() / Path(named).filename();
  if (files.has_file(beside)) return beside;
  return with_context(file.string(), [&] { return files.find(named, file, "its model"); });
}

// The first net was built first, so its parameters start the table, in the order that Caffe's
// history has.
std::size_t trained_parameters(const Model& model) {
  return model.nets.front().net.graph.parameters.size();
}

// Calls visit(part, parameter) in the order of a .solverstate.
template <class Visit>
void for_histories(const Model& model, const Visit& visit) {
  for (int i = 0; i < model.layout.histories; ++i) {
    for (ParameterId id = 0; id < trained_parameters(model); ++id)
      visit(i == 0 ? State::Part::history : State::Part::second_history, id);
  }
}

}  // namespace

Snapshot read_snapshot(const Path& file, const JobFiles& files) {
  const caffe::SolverState state = parse_solver_state(files.read(file), file);
  wire::RunPosition position;
  if (!position.ParseFromString(state.position())) {
    fail("{} is damaged: its position does not parse", file.string());
  }
  if (position.format_version() > kFormatVersion) {
    fail("{} has format version {}, and this build reads up to {}; use a newer learner",
         file.string(), position.format_version(), kFormatVersion);
  }
  if (state.iter() < 0 || state.current_step() < 0 || position.samples() < 0 ||
      std::ranges::any_of(position.test_samples(), [](Index samples) { return samples < 0; })) {
    fail("{} is damaged: it holds a negative count", file.string());
  }
  Snapshot snapshot{.file = file,
                    .weights = find_weights(file, state.learned_net(), files),
                    .progress = {.iteration = state.iter(), .rate_step = state.current_step()},
                    .history = {},
                    .cosines = {position.larc_cosines().begin(), position.larc_cosines().end()}};
  if (state.has_position()) {
    snapshot.progress.seed = position.seed();
    snapshot.progress.samples = position.samples();
    snapshot.progress.solver_type = position.solver_type();
    snapshot.progress.test_samples = {position.test_samples().begin(),
                                      position.test_samples().end()};
  }
  for (const caffe::BlobProto& blob : state.history()) {
    snapshot.history.push_back(with_context(file.string(), [&] { return from_proto(blob); }));
  }
  return snapshot;
}

void restore(Session& session, const Snapshot& snapshot) {
  const std::size_t count = trained_parameters(session.model) * session.model.layout.histories;
  if (snapshot.history.size() != count) {
    fail(
        "{} has history for {} blobs, but the net has {}; to start a changed net or solver type "
        "from it, give "
        "its .caffemodel to --weights",
        snapshot.file.string(), snapshot.history.size(), count);
  }
  const WeightsOrigins origins =
      initialise_weights(session, read_weights({snapshot.weights}, session.world.root_files()));
  for (const std::string& layer : origins.filled) {
    if (session.model.nets.front().net.layers_with_blobs(layer).empty()) continue;
    fail("{} has no weights for layer \"{}\"; to start a changed net from it, give it to --weights",
         snapshot.weights.string(), layer);
  }
  auto next = snapshot.history.begin();
  for_histories(session.model, [&](State::Part part, ParameterId id) {
    const Parameter& parameter = session.model.table.parameters[id];
    const Blob& stored = *next++;
    if (!stored.fits(parameter.shape)) {
      fail("{} has history of shape {} for {}, which has shape {}", snapshot.file.string(),
           to_string(stored.shape), parameter.name, to_string(parameter.shape));
    }
    session.state.write(part, id, stored.values);
  });
  session.state.write_cosines(snapshot.cosines);
}

void write_snapshot(const Model& model, const StateCopy& copy, const SnapshotForm& form,
                    const Progress& progress) {
  const bool is_hdf5 = form.format == caffe::SolverParameter::HDF5;
  const auto name = [&](const char* kind) {
    return fmt::format("{}_iter_{}.{}{}", form.prefix, progress.iteration, kind,
                       is_hdf5 ? ".h5" : "");
  };
  caffe_log::snapshotting_weights(name("caffemodel"), is_hdf5);
  write_file_durably(name("caffemodel"),
                     weights_bytes(net_with_weights(model, copy, form.has_diffs),
                                   form.preprocessing, form.format));

  caffe::SolverState state;
  state.set_iter(progress.iteration);
  state.set_learned_net(name("caffemodel"));
  state.set_current_step(progress.rate_step);
  for_histories(model, [&](State::Part part, ParameterId id) {
    to_proto(model.table.parameters[id].shape, copy.read(part, id), *state.add_history());
  });
  wire::RunPosition position;
  position.set_format_version(kFormatVersion);
  position.set_solver_type(progress.solver_type);
  position.set_seed(progress.seed.value());
  position.set_samples(progress.samples.value());
  position.mutable_test_samples()->Add(progress.test_samples.begin(), progress.test_samples.end());
  std::vector<float> cosines = copy.cosines();
  cosines.resize(trained_parameters(model));
  if (std::ranges::count(cosines, 0.0F) < std::ssize(cosines)) {
    position.mutable_larc_cosines()->Add(cosines.begin(), cosines.end());
  }
  state.set_position(position.SerializeAsString());
  caffe_log::snapshotting_state(name("solverstate"), is_hdf5);
  write_file_durably(name("solverstate"), solver_state_bytes(state, form.format));
}

}  // namespace learner
