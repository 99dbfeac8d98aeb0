#include <glog/logging.h>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "engine/model.hpp"
#include "monitor/plan_text.hpp"
#include "monitor/start_log.hpp"
#include "train/solver.hpp"

DEFINE_bool(max_batch, false, "find the largest batch that fits --memory_limit");

namespace learner::cli {

using engine::ModelSpec;

namespace {

compiler::LinkSpeeds given_links() {
  compiler::LinkSpeeds links{.bytes_per_second = {}, .latency_seconds = FLAGS_latency_us * 1e-6};
  for (const std::string& word : split(FLAGS_link_gbps, ',')) {
    links.bytes_per_second.push_back(parse_number(trim(word)).value_or(0) * 1e9 / 8);
  }
  if (links.bytes_per_second.empty() ||
      links.bytes_per_second.size() > compiler::Grid::kMostDimensions ||
      std::ranges::min(links.bytes_per_second) <= 0) {
    fail<UsageError>(
        "--link_gbps is \"{}\"; give the Gbit/s within a host, between hosts and between racks, "
        "such as 1200,100,50",
        FLAGS_link_gbps);
  }
  if (!(FLAGS_step_ms > 0 && FLAGS_latency_us >= 0 &&
        std::isfinite(FLAGS_step_ms + FLAGS_latency_us))) {
    fail<UsageError>("--step_ms must be above 0, and --latency_us at least 0");
  }
  return links;
}

std::optional<compiler::ScalingEstimate> estimated(ModelSpec model_spec,
                                                   const compiler::Program& program) {
  if (std::ranges::none_of(std::array{"step_ms", "link_gbps", "latency_us"}, is_given)) return {};
  if (!is_given("step_ms") || !is_given("link_gbps")) {
    fail<UsageError>(
        "a scaling estimate needs both --step_ms, from `learner time`, and --link_gbps");
  }
  if (model_spec.options.training) model_spec.options.training->parallel = {};
  const engine::Model alone(model_spec);
  return compiler::estimate_scaling(program, alone.nets.front().program, FLAGS_step_ms * 1e-3,
                                    given_links(), model_spec.target.speeds);
}

// The plan may be for another machine, so what this one has free does not count. The target is left
// for later, because the net has a say in it.
ModelSpec chosen_model(distributed::World& world, compiler::DataParallelConfig parallel) {
  const std::optional<int> batch = one_batch_size(parallel.ranks());
  const engine::Budget budget{.options = memory_options()};
  if (!is_given("solver")) {
    const ChosenNet chosen = chosen_net(caffe::TRAIN, world.root_files());
    return {
        {chosen.with_batch(batch).spec}, chosen.open_source, {}, assumed_step(parallel), budget};
  }
  if (is_given("model") || is_given("phase"))
    fail<UsageError>("--solver names its own nets; remove --model and --phase");
  const caffe::SolverSpec solver = chosen_solver(world.root_files());
  caffe::NetSpec trained = caffe::train_net(solver);
  train::divide_among_ranks(solver.param, batch, trained, parallel);
  ModelSpec model_spec{
      caffe::test_nets(solver),
      {},
      {},
      {compiler::Training{train::update_rule_of(solver.param), parallel, solver.param.iter_size()}},
      budget};
  model_spec.specs.insert(model_spec.specs.begin(), std::move(trained));
  for (caffe::NetSpec& net : model_spec.specs) model_spec.open_source = chosen_data(net);
  model_spec.budget.marks_weights = solver.param.snapshot_diff();
  return model_spec;
}

// Without --gpu_model, it is this host's GPU if its limits are known, and otherwise an H100.
std::optional<monitor::PlannedGpu> planned_gpu(engine::DeviceOptions& options) {
  using Kind = engine::DeviceOptions::Kind;
  if (is_given("gpu_model") && options.kind == Kind::cpu)
    fail<UsageError>("--gpu_model is for a GPU; remove it or --device cpu");
  if (is_given("gpu_model")) options.kind = Kind::cuda;
  if (!engine::plans_for_gpu(options)) return {};
  const std::vector<backend::cuda::Gpu> visible = backend::cuda::visible_gpus().gpus;
  const backend::cuda::GpuLimits* limits =
      chosen_gpu_limits(visible.empty() ? "" : visible.front().name);
  if (limits == nullptr) limits = &backend::cuda::known_gpus().front();
  if (const compiler::Precision wanted = options.gpu_settings().precision;
      limits->flops(wanted) == 0) {
    LOG(INFO) << fmt::format("The {} has no {}; planning for fp32", limits->driver_name,
                             name_of(wanted));
    options.precision = compiler::Precision::fp32;
  }
  return monitor::PlannedGpu{*limits, options.gpu_settings()};
}

monitor::LargestBatches largest_batches(const ModelSpec& model_spec) {
  if (!model_spec.budget.options.limit)
    fail<UsageError>("--max_batch needs the memory of a rank, as in --memory_limit 16GiB");
  const auto with = [&](bool checkpoints, bool micro_batches) {
    ModelSpec allowed = model_spec;
    allowed.budget.options.checkpoints &= checkpoints;
    allowed.budget.options.accumulates &= micro_batches;
    return engine::largest_batch(allowed, 0);
  };
  return {with(false, false), with(true, false), with(true, true)};
}

}  // namespace

void plan_command(distributed::World& world) {
  ModelSpec model_spec = chosen_model(world, planned_parallel_config(world));
  engine::DeviceOptions options = device_options({}, model_spec.specs.front().settings);
  const std::optional<monitor::PlannedGpu> gpu = planned_gpu(options);
  model_spec.target = engine::choose_target(world, options);
  std::optional<monitor::LargestBatches> largest;
  if (FLAGS_max_batch) largest = largest_batches(model_spec);
  if (largest && largest->unsplit > 0) {
    caffe::set_batch_size(model_spec.specs.front(), static_cast<int>(largest->unsplit));
    model_spec.budget.options.accumulates = false;
  }

  const engine::Model model(model_spec);
  monitor::warn_of_missed_share(model);
  const engine::CompiledNet& compiled = model.nets.front();
  const monitor::PlannedNet planned{compiled.net,
                                    model.table,
                                    compiled.program,
                                    model_spec.target,
                                    model.memory_use(),
                                    compiled.memory_fit,
                                    estimated(model_spec, compiled.program),
                                    largest,
                                    gpu};
  if (world.is_root())
    fmt::print("{}", FLAGS_json ? monitor::plan_json(planned) : monitor::plan_text(planned));
}

}  // namespace learner::cli
