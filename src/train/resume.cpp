#include "train/resume.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <random>

#include "base/text.hpp"
#include "distributed/comm/environment.hpp"
#include "engine/preprocessing.hpp"
#include "train/schedules.hpp"

namespace learner::train {
namespace {

using Conditions = wire::RunPosition::Conditions;

// Empty if there is none.
std::string find_newest(SnapshotFolder& folder, const std::string& prefix, bool is_required,
                        double stall_timeout) {
  std::error_code error;
  std::optional<Path> file;
  if (!is_required) folder.lock();
  // The job that failed may not have ended on this host yet.
  if (is_required && std::filesystem::is_directory(folder_of(prefix), error))
    folder.lock(stall_timeout);
  if (std::filesystem::is_directory(folder_of(prefix), error)) file = folder.newest_whole();
  if (!file && is_required) {
    fail(
        "there is no complete snapshot {}_iter_N.solverstate to resume from; is its disk mounted "
        "on this host?",
        prefix);
  }
  if (file) return *file;
  distributed::send_notice(distributed::Notice::has_none);
  LOG(INFO) << fmt::format("There is no complete snapshot of {}, so a fresh run starts", prefix);
  return "";
}

std::vector<Path> solver_weights(const caffe::SolverSpec& spec) {
  std::vector<Path> files;
  for (int i = 0; i < spec.param.weights_size(); ++i) {
    for (const std::string& name : split(spec.param.weights(i), ',')) {
      files.push_back(spec.origin.find(caffe::indexed("weights", i), std::string(trim(name)),
                                       "the weights file"));
    }
  }
  return files;
}

// Whether two types keep the same kind of optimizer state.
bool can_resume(const std::string& saved, const std::string& type) {
  return std::ranges::count(caffe::kSolverTypes, saved) > 0 &&
         ops::Descent{descent_method(saved)}.slots() == ops::Descent{descent_method(type)}.slots();
}

void log_changes(const Conditions& then, const Conditions& now, Index samples) {
  LOG_IF(WARNING, then.step_samples() != now.step_samples()) << fmt::format(
      "The global batch has changed from {} to {} samples per step. The run continues from sample "
      "{}, but base_lr and the settings that count iterations are not adjusted",
      then.step_samples(), now.step_samples(), samples);
  LOG_IF(WARNING, !std::ranges::equal(then.records(), now.records())) << fmt::format(
      "The training data has changed from {} to {} records, so the run continues at a different "
      "record",
      fmt::join(then.records(), " and "), fmt::join(now.records(), " and "));
  std::vector<std::string> others;
  if (then.ranks() != now.ranks()) others.push_back(counted(then.ranks(), "rank"));
  if (then.iter_size() != now.iter_size())
    others.push_back(fmt::format("iter_size {}", then.iter_size()));
  if (then.micro_batches() != now.micro_batches())
    others.push_back(counted(then.micro_batches(), "gradient accumulation step"));
  if (then.kernels() != now.kernels()) others.push_back(printable(then.kernels()));
  LOG_IF(INFO, !others.empty()) << fmt::format(
      "The snapshot is from a run with {}, so this one will not give bit-identical results",
      fmt::join(others, " and "));
}

}  // namespace

Start find_start(distributed::World& world, const caffe::SolverSpec& solver, const Resume& resume,
                 const std::vector<Path>& weights, std::shared_ptr<SnapshotFolder> folder) {
  using From = Resume::From;
  const std::string prefix = caffe::snapshot_prefix(solver);
  const bool locks = !folder && plans_snapshots(solver.param);
  if (!folder) folder = std::make_shared<SnapshotFolder>(prefix);
  Start start{world.is_root() ? std::move(folder) : nullptr, {}};
  const JobFiles files = world.root_files();
  const Path file = files.once([&] {
    return with_context(solver.origin.where("snapshot_prefix"), [&] {
      if (resume.from == From::newest || resume.from == From::newest_if_any)
        return find_newest(*start.folder, prefix, resume.from == From::newest,
                           world.stall_timeout());
      if (locks) start.folder->lock();
      return resume.file.string();
    });
  });
  if (!file.empty()) start.snapshot = read_snapshot(file, files);
  if (file.empty())
    start.weights = caffe::read_weights(weights.empty() ? solver_weights(solver) : weights, files);
  return start;
}

const wire::RunPosition& Start::position() const {
  return snapshot && snapshot->state.position ? *snapshot->state.position
                                              : wire::RunPosition::default_instance();
}

void restore_recurrent_state(engine::Net& net, const wire::RunPosition& position, int index) {
  if (index >= position.recurrent_state_size() ||
      net.scatter_recurrent_state(position.recurrent_state(index)))
    return;
  LOG(WARNING) << fmt::format(
      "The number of streams has changed, so the recurrent state of {} starts at zero",
      index == 0 ? "the training net" : fmt::format("test net #{}", index - 1));
}

void start_loss_scale(engine::Replica& replica, const wire::RunPosition& position) {
  using ops::LossScale;
  const engine::CompiledNet& trained = replica.model.nets.front();
  if (!trained.program.result.loss_scale) return;
  LossScale scale;
  if (const wire::RunPosition::LossScale& saved = position.loss_scale(); saved.has_factor()) {
    scale = {saved.factor(), saved.steady_steps(), saved.has_overflowed() ? 1 : 0};
  } else {
    scale.factor = trained.net.settings.global_grad_scale();
    if (!(scale.factor >= LossScale::kLeast && scale.factor <= LossScale::kMost)) {
      trained.net.origin.fail("global_grad_scale",
                              "global_grad_scale is {:g}; it must be from {:g} to {:g}",
                              scale.factor, LossScale::kLeast, LossScale::kMost);
    }
  }
  replica.state.write_loss_scale(scale);
}

void save_loss_scale(const engine::Replica& replica, wire::RunPosition& position) {
  if (!replica.model.nets.front().program.result.loss_scale) return;
  const ops::LossScale scale = replica.state.loss_scale();
  wire::RunPosition::LossScale& saved = *position.mutable_loss_scale();
  saved.set_factor(scale.factor);
  saved.set_steady_steps(scale.steady_steps);
  saved.set_has_overflowed(scale.has_overflowed != 0);
}

data::StoredNames Start::names_for(const caffe::NetSpec& net) const {
  if (!snapshot) return engine::names_for_finetuning(weights, net);
  caffe::Weights notes{snapshot->weights.file,
                       {},
                       snapshot->weights.preprocessing,
                       {},
                       snapshot->weights.vocabularies};
  // A snapshot that does not list its layers has the classes of its test net.
  if (!snapshot->state.position || snapshot->state.position->layers().empty())
    notes.preprocessing.reset();
  return engine::stored_names({notes});
}

std::uint64_t choose_seed(const caffe::SolverParameter& param,
                          const std::optional<Snapshot>& snapshot, distributed::World& world) {
  if (param.random_seed() >= 0) return param.random_seed();
  if (snapshot && snapshot->state.position) return snapshot->state.position->seed();
  return world.from_root(std::random_device()());
}

std::optional<int> earlier_micro_batches(const std::optional<Snapshot>& snapshot, int ranks,
                                         Index step_samples) {
  if (!snapshot || !snapshot->state.position) return std::nullopt;
  const Conditions& then = snapshot->state.position->conditions();
  if (then.ranks() != ranks || then.step_samples() != step_samples) return std::nullopt;
  return then.micro_batches();
}

Conditions conditions_of(const engine::Replica& replica) {
  const engine::CompiledNet& net = replica.model.nets.front();
  Conditions conditions;
  conditions.set_ranks(replica.world.size());
  conditions.set_iter_size(net.program.iter_size());
  conditions.set_micro_batches(net.program.micro_batches);
  conditions.set_step_samples(net.net.graph.batch * net.program.passes * replica.world.size());
  conditions.set_kernels(fmt::format("{}, {}", replica.device.kernel_identity(),
                                     name_of(replica.device.target().precision)));
  for (const auto& source : net.sources) conditions.add_records(source->size());
  return conditions;
}

void resume_from(const Snapshot& snapshot, engine::Replica& replica,
                 const caffe::SolverSpec& solver) {
  const std::optional<wire::RunPosition>& position = snapshot.state.position;
  if (position && !can_resume(position->solver_type(), solver.param.type())) {
    solver.origin.fail("type",
                       "{} has the optimizer state of {}, which {} cannot resume from; give its "
                       ".caffemodel to --weights",
                       snapshot.file.string(), printable(position->solver_type()),
                       solver.param.type());
  }
  restore(replica, snapshot);
  LOG(INFO) << "Resuming from " << snapshot.file.string();
  if (!position) return;
  LOG_IF(WARNING, position->seed() != replica.seed) << fmt::format(
      "random_seed has changed from {} to {}, so all random numbers and any shuffled order change "
      "too",
      position->seed(), replica.seed);
  log_changes(position->conditions(), conditions_of(replica), position->samples());
}

}  // namespace learner::train
