#include <fmt/ranges.h>
#include <glog/logging.h>

#include "base/outputs.hpp"
#include "base/unicode.hpp"
#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "cli/memory.hpp"
#include "cli/spread.hpp"
#include "data/class_names.hpp"
#include "report/caffe_log.hpp"
#include "runs/confusion_text.hpp"
#include "train/class_counter.hpp"
#include "train/counted_means.hpp"
#include "train/metrics.hpp"
#include "train/preprocessing.hpp"
#include "train/recordings.hpp"
#include "train/slicer.hpp"
#include "train/start_log.hpp"
#include "train/tester.hpp"
#include "train/weights.hpp"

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
  Slicer slicer(chosen.spec, chosen.open_source, table, nullptr, true);
  if (slicer.sources().empty()) return {{chosen.spec}, {kUsualBatches}};
  const Index records = slicer.sources().front()->size();
  const Index batch = batch_size(chosen.spec);
  const Net whole = slicer.net(slicer.fewest());
  for (std::size_t i = 1; i < whole.data.size(); ++i) {
    const Index own = slicer.sources()[i]->size();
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
      Slicer(plan.nets.back(), chosen.open_source, table, &whole, true);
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

void report_classes(runs::Confusion confusion) {
  for (std::string& name : confusion.names) name = composed(name);
  for (const std::string& line : class_lines(confusion)) LOG_IF(INFO, FLAGS_per_class) << line;
  if (is_given("run_dir")) write_output(classes_file(), to_text(confusion));
  if (is_given("confusion")) write_output(FLAGS_confusion, confusion_csv(confusion));
}

}  // namespace

void test_command(World& world) {
  required("weights", FLAGS_weights);
  job_spread(world);
  const JobFiles files = world.root_files();
  // Ranks take turns at whole batches, so that no score depends on their number.
  ChosenNet chosen = chosen_net(caffe::TEST, files).with_batch(one_batch_size(1));
  std::vector<Weights> weights = read_weights(weights_files(), files);
  CarriedNames carried = carried_names(weights);
  carried.is_binding = !carried.classes.names().empty();
  const ClassNames shown =
      is_given("labels") ? ClassNames::read(FLAGS_labels, text_encoding(), files) : carried.classes;
  if (!carried.is_binding) carried.classes = shown;
  chosen.open_source = source_opener(std::move(carried));
  std::optional<ClassCounter> counter;
  if (counts_classes()) counter.emplace(chosen.spec);
  if (world.is_root()) prepare_class_files();
  // With a number of batches, each counts alike, as in Caffe.
  CountedMeans means;
  if (!is_given("iterations")) means.add_readers(chosen.spec);
  const TestPlan plan = plan_test(chosen);
  const std::unique_ptr<Device> device = open_device(world).device;
  const Model model(ModelRecipe{plan.nets,
                                chosen.open_source,
                                device->target(),
                                {},
                                budget_on(world, *device, memory_wish())});
  Session session(world, *device, model, 0);
  log_memory_pass(session);
  if (counter && is_given("labels")) counter->check_names(shown, model.nets.front().net);
  load_all_weights(session, std::move(weights));

  const auto observe = [&](const Report& report) {
    if (counter) counter->count(report.outputs);
    means.count(report.outputs);
  };
  Tester tester(session, model.nets.front(), plan.batches.front(), 0, observe);
  Scores scores = tester.run();
  if (plan.nets.size() > 1) scores.merge(Tester(session, model.nets.back(), tester).run());
  means.correct(world, scores);
  add_metrics(world, model.nets.front().net, scores.recordings, scores.outputs);
  LOG(INFO) << fmt::format("Tested {} samples on {}", scores.samples, device->description());
  write_recordings(world, model.nets.front().net, scores.recordings);
  if (counter) counter->remove_own(scores.outputs);
  caffe_log::scores(scores.loss, scores.outputs);
  if (!counter) return;
  runs::Confusion confusion{FLAGS_weights, shown.names(), counter->gather(world)};
  if (world.is_root()) report_classes(std::move(confusion));
}

}  // namespace learner::cli
