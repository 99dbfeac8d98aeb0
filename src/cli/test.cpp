#include <fmt/format.h>
#include <glog/logging.h>

#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/memory.hpp"
#include "cli/spread.hpp"
#include "report/caffe_log.hpp"
#include "train/recordings.hpp"
#include "train/slicer.hpp"
#include "train/start_log.hpp"
#include "train/tester.hpp"
#include "train/weights.hpp"

namespace learner::cli {
namespace {

// Caffe's default, for a net with no database.
constexpr Index kUsualBatches = 50;

struct TestPlan {
  std::vector<NetSpec> nets;
  std::vector<Index> batches;  // For each net.
};

// The records that do not fill a last batch go through a second net with a shorter one.
TestPlan plan_test(const ChosenNet& chosen) {
  if (const auto batches = positive("iterations", FLAGS_iterations))
    return {{chosen.spec}, {*batches}};
  ParameterTable table;
  const Slicer slicer(chosen.spec, chosen.open_source, table, nullptr, true);
  if (slicer.sources().empty()) return {{chosen.spec}, {kUsualBatches}};
  const Index records = slicer.sources().front()->size();
  const Index batch = batch_size(chosen.spec);
  TestPlan plan;
  if (records >= batch) plan = {{chosen.spec}, {records / batch}};
  if (const Index rest = records % batch; rest > 0) {
    set_batch_size(plan.nets.emplace_back(chosen.spec), static_cast<int>(rest));
    plan.batches.push_back(1);
  }
  return plan;
}

}  // namespace

void test_command(World& world) {
  required("weights", FLAGS_weights);
  const std::optional<int> batch = one_batch_size(job_spread(world).ranks());
  const ChosenNet chosen = chosen_net(caffe::TEST, world.root_files()).with_batch(batch);
  const TestPlan plan = plan_test(chosen);
  const std::unique_ptr<Device> device = open_device(world);
  const Model model(ModelRecipe{plan.nets,
                                chosen.open_source,
                                device->target(),
                                {},
                                budget_on(world, *device, memory_wish())});
  Session session(world, *device, model, 0);
  log_memory_pass(session);
  const std::vector<std::string> filled =
      initialise_weights(session, read_weights(weights_files(), world.root_files())).filled;
  LOG_IF(WARNING, !filled.empty()) << fmt::format(
      "The weights lack these layers, which keep their fillers: {}", fmt::join(filled, ", "));

  Scores scores;
  for (std::size_t i = 0; i < plan.nets.size(); ++i) {
    scores.merge(Tester(session, model.nets[i], plan.batches[i], scores.samples).run());
  }
  LOG(INFO) << fmt::format("Tested {} samples on {}", scores.samples, device->description());
  write_recordings(world, model.nets.front().net, scores.recordings);
  caffe_log::scores(scores.loss, scores.outputs);
}

}  // namespace learner::cli
