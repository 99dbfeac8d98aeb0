// From a solver's file and options to the model that it trains.

#include <glog/logging.h>

#include "caffe/format/dialect.hpp"
#include "train/snapshot_writer.hpp"
#include "train/testing.hpp"

namespace learner::train {

using caffe::NetSpec;

namespace {

// NVIDIA's Caffe divides batch_size among the GPUs, whereas this program uses it on each.
void refuse_nvidia_batch(const caffe::SolverSpec& solver, const NetSpec& net) {
  std::optional<std::string> field = caffe::find_nvidia_field(solver.param);
  if (!field) field = caffe::find_nvidia_field(net.settings);
  for (const caffe::LayerSpec& layer : net.layers) {
    if (!field) field = caffe::find_nvidia_field(layer.param);
  }
  if (!field) return;
  solver.origin.fail("",
                     "{0} is a field of NVIDIA's Caffe, which divides batch_size among the GPUs. "
                     "Give --global_batch {1} to train as NVIDIA's Caffe does, or --batch_size {1} "
                     "for that batch size on each rank",
                     *field, caffe::batch_size(net));
}

// A net that splits its batch into parts, such as anchors and positives, relies on their positions.
void refuse_divided_parts(const engine::CompiledNet& trained, const NetSpec& spec) {
  const compiler::DataParallelConfig& parallel = trained.program.parallel;
  if (parallel.ranks() == 1 || !parallel.options.divides_batch) return;
  for (const caffe::NetGraph::Layer& layer : trained.net.layers) {
    if (layer.samples == caffe::NetGraph::SampleUse::reordered) return;
    if (layer.samples != caffe::NetGraph::SampleUse::cut) continue;
    const caffe::TopId bottom = caffe::top_behind(spec, &layer - trained.net.layers.data(), 0);
    if (trained.net.top(bottom)->shape.front() != trained.net.graph.batch) continue;
    layer.spec.fail("",
                    "it splits the batch into parts, which --global_batch would mix up; give "
                    "--batch_size, so that each rank has whole batches");
  }
}

bool divides_own_batch(const caffe::SolverParameter& param, const SolverOptions& options) {
  return param.batch_is_global() && !options.batch_size;
}

int share_of_batch(const NetSpec& net, int ranks) {
  const Index batch = caffe::batch_size(net);
  const auto share = static_cast<int>(divide_up<Index>(batch, ranks));
  LOG_IF(WARNING, batch % ranks != 0) << fmt::format(
      "{} ranks cannot divide the batch of {} evenly, so it becomes {}", ranks, batch, share * ranks);
  return share;
}

std::vector<NetSpec> all_nets(const caffe::SolverSpec& spec, const SolverOptions& options,
                              int ranks) {
  std::vector<NetSpec> nets{caffe::train_net(spec)};
  std::optional<int> batch = options.batch_size;
  if (divides_own_batch(spec.param, options)) batch = share_of_batch(nets.front(), ranks);
  if (ranks > 1 && !batch) refuse_nvidia_batch(spec, nets.front());
  if (batch) caffe::set_batch_size(nets.front(), *batch);
  for (NetSpec& net : caffe::test_nets(spec)) nets.push_back(std::move(net));
  return nets;
}

compiler::Training training_of(const caffe::SolverParameter& param, const SolverOptions& options,
                               distributed::World& world, backend::Device& device) {
  compiler::DataParallelConfig parallel =
      options.parallel.value_or(compiler::DataParallelConfig{world.topology(), world.rank()});
  parallel.options.divides_batch |= divides_own_batch(param, options);
  parallel.options.shares_statistics |= param.sync_bn();
  parallel.options = engine::agree_on_exchange(world, device, parallel.options);
  engine::connect_ranks(device, parallel);
  return {
      .rule = update_rule_of(param), .parallel = std::move(parallel), .passes = param.iter_size()};
}

engine::Budget training_budget(distributed::World& world, const backend::Device& device,
                               const caffe::SolverParameter& param,
                               const engine::MemoryOptions& options, const NetSpec& net,
                               const Start& start) {
  // The copy, its protobuf messages, and their serialised bytes.
  constexpr double kStatesInSnapshot = 3;
  engine::Budget budget = engine::budget_on(world, device, options);
  budget.marks_weights = param.snapshot_diff();
  // Rank 0 takes them, from the memory of all the ranks on its host.
  budget.states_on_host =
      kStatesInSnapshot / static_cast<double>(world.topology().ranks_on(0).size());
  if (!budget.options.limit) {
    budget.earlier_micro_batches = earlier_micro_batches(
        start.snapshot, world.size(), caffe::batch_size(net) * param.iter_size() * world.size());
  }
  return budget;
}

engine::ModelSpec model_spec_of(distributed::World& world, backend::Device& device,
                                const caffe::SolverSpec& spec, const SolverOptions& options,
                                const Start& start) {
  engine::ModelSpec model{
      .specs = all_nets(spec, options, world.size()), .open_source = {}, .target = device.target()};
  const NetSpec& trained = model.specs.front();
  model.open_source = data::source_opener(start.names_for(trained));
  model.options = {.training = training_of(spec.param, options, world, device),
                   .left_out = options.left_out};
  model.requests.emplace_back();
  for (std::size_t i = 1; i < model.specs.size(); ++i)
    model.requests.push_back(tallies_of_test(spec.param, model.specs[i]).request);
  model.budget = training_budget(world, device, spec.param, options.memory, trained, start);
  return model;
}

}  // namespace

TrainingModel::TrainingModel(distributed::World& world, backend::Device& device,
                             const caffe::SolverSpec& spec, const SolverOptions& options,
                             const Start& start)
    : Model(model_spec_of(world, device, spec, options, start)) {
  const engine::CompiledNet& trained = nets.front();
  if (!trained.program.update)
    trained.net.origin.fail("", "the training net has no loss layer and no loss_weight");
  refuse_divided_parts(trained, specs.front());
  snapshot_options(spec, *this);  // It refuses a huge net before the parameters take any memory.
}

}  // namespace learner::train
