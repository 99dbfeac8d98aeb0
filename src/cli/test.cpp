#include <fmt/ranges.h>
#include <glog/logging.h>

#include "base/outputs.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "data/sources/class_names.hpp"
#include "engine/class_counts.hpp"
#include "engine/evaluation.hpp"
#include "engine/fit_model.hpp"
#include "engine/preprocessing.hpp"
#include "engine/recordings.hpp"
#include "engine/weights.hpp"
#include "monitor/caffe_log.hpp"
#include "monitor/report.hpp"
#include "monitor/start_log.hpp"

DEFINE_bool(per_class, false, "log the accuracy of each class");
DEFINE_string(confusion, "", "a CSV file for the confusion matrix");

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
  BatchSplitter splitter(chosen.spec, chosen.open_source, table, nullptr, true);
  if (splitter.sources().empty()) return {{chosen.spec}, {kUsualBatches}};
  const Index records = splitter.sources().front()->size();
  const Index batch = batch_size(chosen.spec);
  const NetGraph whole = splitter.net(splitter.fewest());
  for (std::size_t i = 1; i < whole.data.size(); ++i) {
    const Index own = splitter.sources()[i]->size();
    if (own * whole.data[0].batch == records * whole.data[i].batch ||
        whole.data[i].batch % own == 0)
      continue;
    whole.data_layer(i).fail(
        "",
        "its {} records do not end with the {} of the first data layer; test them in "
        "nets of their own, or give --iterations",
        own, records);
  }
  TestPlan plan;
  if (records >= batch) plan = {{chosen.spec}, {records / batch}};
  if (const Index rest = records % batch; rest > 0) {
    set_batch_size(plan.nets.emplace_back(chosen.spec), static_cast<int>(rest));
    plan.batches.push_back(1);
    try {
      BatchSplitter(plan.nets.back(), chosen.open_source, table, &whole, true);
    } catch (const Error& error) {
      fail(
          "{} records leave a last batch of {}, which the net cannot take; write 0 where a Reshape "
          "spells out the batch, or give --iterations: {}",
          records, rest, error.what());
    }
  }
  return plan;
}

bool counts_classes() { return FLAGS_per_class || is_given("confusion") || is_given("run_dir"); }

Path classes_file() { return Path(required("run_dir", FLAGS_run_dir)) / runs::kClassesFile; }

void prepare_class_files() {
  if (is_given("run_dir")) prepare_output(classes_file());
  if (is_given("confusion")) prepare_output(FLAGS_confusion);
}

void write_classes(runs::Confusion confusion) {
  for (std::string& name : confusion.names) name = composed(name);
  for (const std::string& line : class_lines(confusion)) LOG_IF(INFO, FLAGS_per_class) << line;
  if (is_given("run_dir")) write_output(classes_file(), to_text(confusion));
  if (is_given("confusion")) write_output(FLAGS_confusion, confusion_csv(confusion));
}

}  // namespace

void test_command(World& world) {
  required("weights", FLAGS_weights);
  job_parallel_config(world);
  const JobFiles files = world.root_files();
  // Ranks take turns at whole batches, so that no score depends on their number.
  ChosenNet chosen = chosen_net(caffe::TEST, files).with_batch(one_batch_size(1));
  std::vector<Weights> weights = read_weights(weights_files(), files);
  StoredNames stored = stored_names(weights);
  stored.is_binding = !stored.classes.names().empty();
  const ClassNames shown =
      is_given("labels") ? ClassNames::read(FLAGS_labels, text_encoding(), files) : stored.classes;
  if (!stored.is_binding) stored.classes = shown;
  chosen.open_source = source_opener(std::move(stored));
  std::optional<ClassCounter> counter;
  if (counts_classes()) counter.emplace(chosen.spec);
  if (world.is_root()) prepare_class_files();
  // With a number of batches, each counts alike, as in Caffe.
  CountedMeans means;
  if (!is_given("iterations")) means.add_readers(chosen.spec);
  const TestPlan plan = plan_test(chosen);
  const std::unique_ptr<Device> device = open_device(world).device;
  const Model model(ModelSpec{plan.nets,
                              chosen.open_source,
                              device->target(),
                              {},
                              budget_on(world, *device, memory_options())});
  Replica replica(world, *device, model, 0);
  log_memory_pass(replica);
  if (counter && is_given("labels")) counter->check_names(shown, model.nets.front().net);
  load_all_weights(replica, std::move(weights));

  const auto observe = [&](const StepResult& result) {
    if (counter) counter->count(result.outputs);
    means.count(result.outputs);
  };
  Tester tester(replica, model.nets.front(), plan.batches.front(), 0, observe);
  Scores scores = tester.run();
  if (plan.nets.size() > 1) scores.merge(Tester(replica, model.nets.back(), tester).run());
  means.correct(world, scores);
  add_metrics(world, model.nets.front().net, scores.recordings, scores.outputs);
  LOG(INFO) << fmt::format("Tested {} samples on {}", scores.samples, device->description());
  write_recordings(world, model.nets.front().net, scores.recordings);
  if (counter) counter->remove_own(scores.outputs);
  caffe_log::scores(scores.loss, scores.outputs);
  if (!counter) return;
  runs::Confusion confusion{FLAGS_weights, shown.names(), counter->gather(world)};
  if (world.is_root()) write_classes(std::move(confusion));
}

}  // namespace learner::cli
