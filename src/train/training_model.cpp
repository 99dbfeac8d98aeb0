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
      .specs = {caffe::train_net(spec)}, .open_source = {}, .target = device.target()};
  compiler::DataParallelConfig parallel =
      options.parallel.value_or(compiler::DataParallelConfig{world.topology(), world.rank()});
  if (world.size() > 1 && !options.batch_size && !spec.param.batch_is_global())
    refuse_nvidia_batch(spec, model.specs.front());
  divide_among_ranks(spec.param, options.batch_size, model.specs.front(), parallel);
  for (NetSpec& net : caffe::test_nets(spec)) model.specs.push_back(std::move(net));
  const NetSpec& trained = model.specs.front();
  model.open_source = data::source_opener(start.names_for(trained));
  parallel.options = engine::agree_on_exchange(world, device, parallel.options);
  engine::connect_ranks(device, parallel);
  model.options = {.training = compiler::Training{update_rule_of(spec.param), std::move(parallel),
                                                  spec.param.iter_size()},
                   .left_out = options.left_out};
  model.requests.push_back({.needs_objective = options.takes_gradients});
  for (std::size_t i = 1; i < model.specs.size(); ++i)
    model.requests.push_back(tallies_of_test(spec.param, model.specs[i]).request);
  model.budget = training_budget(world, device, spec.param, options.memory, trained, start);
  return model;
}

}  // namespace

void divide_among_ranks(const caffe::SolverParameter& param, std::optional<int> batch, NetSpec& net,
                        compiler::DataParallelConfig& parallel) {
  parallel.options.shares_statistics |= param.sync_bn();
  for (const caffe::LayerSpec& layer : net.layers) {
    // It may give each rank's blobs other shapes in each step.
    if (layer.type().make_host != nullptr) parallel.options.factors = compiler::FactorUse::never;
    if (layer.feeds_from_host() && (batch || (param.batch_is_global() && parallel.ranks() > 1)))
      layer.fail("", "it chooses its own batch size, so --batch_size and --global_batch cannot");
  }
  if (param.batch_is_global() && !batch) {
    const Index whole = caffe::batch_size(net);
    const int ranks = parallel.ranks();
    batch = static_cast<int>(divide_up<Index>(whole, ranks));
    LOG_IF(WARNING, whole % ranks != 0)
        << fmt::format("{} ranks cannot divide the batch of {} evenly, so it becomes {}", ranks,
                       whole, *batch * ranks);
    parallel.options.divides_batch = true;
  }
  if (batch) caffe::set_batch_size(net, *batch);
}

TrainingModel::TrainingModel(distributed::World& world, backend::Device& device,
                             const caffe::SolverSpec& spec, const SolverOptions& options,
                             const Start& start)
    : Model(model_spec_of(world, device, spec, options, start)) {
  const engine::CompiledNet& trained = nets.front();
  if (!trained.program.update)
    trained.net.origin.fail("", "the training net has no loss layer and no loss_weight");
  if (layout.learned.empty() && !spec.param.freeze_until().empty())
    spec.origin.fail("freeze_until", "freeze_until leaves no layer to train");
  refuse_divided_parts(trained, specs.front());
  snapshot_options(spec, *this);  // It refuses a huge net before the parameters take any memory.
}

}  // namespace learner::train
