#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/memory.hpp"
#include "cli/spread.hpp"
#include "report/plan_text.hpp"
#include "train/refusal.hpp"
#include "train/start_log.hpp"
#include "train/update_rule.hpp"

DEFINE_bool(max_batch, false, "find the largest batch that fits --memory_limit");

namespace learner::cli {
namespace {

LinkSpeeds given_links() {
  LinkSpeeds links{.bytes_per_second = {}, .latency_seconds = FLAGS_latency_us * 1e-6};
  for (const std::string& word : split(FLAGS_link_gbps, ',')) {
    links.bytes_per_second.push_back(parse_number(trim(word)).value_or(0) * 1e9 / 8);
  }
  if (links.bytes_per_second.empty() || links.bytes_per_second.size() > Grid::kMostDimensions ||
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

std::optional<Prediction> predicted(ModelRecipe recipe, const Program& program) {
  if (std::ranges::none_of(std::array{"step_ms", "link_gbps", "latency_us"}, is_given)) return {};
  if (!is_given("step_ms") || !is_given("link_gbps")) {
    fail<UsageError>("a prediction needs both --step_ms, from `learner time`, and --link_gbps");
  }
  if (recipe.options.training) recipe.options.training->spread = {};
  const Model alone(recipe);
  return predict(program, alone.nets.front().program, FLAGS_step_ms * 1e-3, given_links(),
                 recipe.target.speeds);
}

// The plan may be for another machine, so what this one has free does not count.
ModelRecipe chosen_recipe(World& world, const Spread& spread) {
  const Budget budget{.wish = memory_wish()};
  if (!is_given("solver")) {
    const ChosenNet chosen = chosen_net(caffe::TRAIN, world.root_files());
    return {{chosen.spec}, chosen.open_source, chosen_target(world), assumed_step(spread), budget};
  }
  if (is_given("model") || is_given("phase"))
    fail<UsageError>("--solver names its own nets; give no --model or --phase");
  const SolverSpec solver = chosen_solver(world.root_files());
  ModelRecipe recipe{test_nets(solver),
                     {},
                     chosen_target(world),
                     {Training{update_rule_of(solver.param), spread, solver.param.iter_size()}},
                     budget};
  recipe.specs.insert(recipe.specs.begin(), train_net(solver));
  for (NetSpec& net : recipe.specs) recipe.open_source = chosen_data(net);
  recipe.budget.marks_weights = solver.param.snapshot_diff();
  return recipe;
}

LargestBatches largest_batches(const ModelRecipe& recipe) {
  if (!recipe.budget.wish.limit)
    fail<UsageError>("--max_batch needs the memory of a rank, as in --memory_limit 16GiB");
  const auto with = [&](bool recomputes, bool slices) {
    ModelRecipe allowed = recipe;
    allowed.budget.wish.recomputes &= recomputes;
    allowed.budget.wish.slices &= slices;
    return largest_batch(allowed, 0);
  };
  return {with(false, false), with(true, false), with(true, true)};
}

}  // namespace

void plan_command(World& world) {
  const Spread spread = planned_spread(world);
  const std::optional<int> batch = one_batch_size(spread.ranks());
  ModelRecipe recipe = chosen_recipe(world, spread);
  if (batch) set_batch_size(recipe.specs.front(), *batch);
  std::optional<LargestBatches> largest;
  if (FLAGS_max_batch) largest = largest_batches(recipe);
  if (largest && largest->unsliced > 0) {
    set_batch_size(recipe.specs.front(), static_cast<int>(largest->unsliced));
    recipe.budget.wish.slices = false;
  }

  const Model model(recipe);
  warn_of_missed_share(model);
  const CompiledNet& compiled = model.nets.front();
  const PlannedNet planned{compiled.net,
                           model.table,
                           compiled.program,
                           recipe.target,
                           model.memory_use(),
                           compiled.relief,
                           predicted(recipe, compiled.program),
                           largest};
  if (world.is_root()) fmt::print("{}", FLAGS_json ? plan_json(planned) : plan_text(planned));
}

}  // namespace learner::cli
