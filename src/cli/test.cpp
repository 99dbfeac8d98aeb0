#include <fmt/ranges.h>
#include <glog/logging.h>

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
#include "train/data_warnings.hpp"
#include "train/metrics.hpp"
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

bool counts_classes() { return FLAGS_per_class || is_given("confusion") || is_given("run_dir"); }

Path classes_file() { return Path(required("run_dir", FLAGS_run_dir)) / runs::kClassesFile; }

void prepare_class_files() {
  if (is_given("run_dir")) prepare_output(classes_file(), true, {});
  if (!is_given("confusion")) return;
  for (const Path& weights : weights_files())
    prepare_output(FLAGS_confusion, true, {weights, FLAGS_model, FLAGS_labels});
}

std::vector<std::string> class_names(const std::vector<Weights>& weights, const JobFiles& files) {
  if (is_given("labels")) return ClassNames::read(FLAGS_labels, files).names();
  const wire::Preprocessing carried =
      carried_preprocessing(weights).value_or(wire::Preprocessing());
  return {carried.class_names().begin(), carried.class_names().end()};
}

void report_classes(runs::Confusion confusion) {
  for (std::string& name : confusion.names) name = composed(name);
  for (const std::string& line : class_lines(confusion)) LOG_IF(INFO, FLAGS_per_class) << line;
  if (is_given("run_dir")) write_file_durably(classes_file(), to_text(confusion));
  if (is_given("confusion")) write_file_durably(FLAGS_confusion, confusion_csv(confusion));
}

}  // namespace

void test_command(World& world) {
  required("weights", FLAGS_weights);
  const int ranks = job_spread(world).ranks();
  const JobFiles files = world.root_files();
  const ChosenNet written = chosen_net(caffe::TEST, files);
  // One rank has all the streams of a test.
  ChosenNet chosen = written.with_batch(one_batch_size(reads_streams(written.spec) ? 1 : ranks));
  std::optional<ClassCounter> counter;
  if (counts_classes()) counter.emplace(chosen.spec);
  if (world.is_root()) prepare_class_files();
  const TestPlan plan = plan_test(chosen);
  const std::unique_ptr<Device> device = open_device(world).device;
  const Model model(ModelRecipe{plan.nets,
                                chosen.open_source,
                                device->target(),
                                {},
                                budget_on(world, *device, memory_wish())});
  Session session(world, *device, model, 0);
  log_memory_pass(session);
  std::vector<Weights> weights = read_weights(weights_files(), files);
  const std::vector<std::string> names = class_names(weights, files);
  if (!is_given("labels")) warn_of_other_numbering(names, "the weights", model.nets.front());
  const std::vector<std::string> filled = initialise_weights(session, std::move(weights)).filled;
  LOG_IF(WARNING, !filled.empty()) << fmt::format(
      "The weights lack these layers, which keep their fillers: {}", fmt::join(filled, ", "));

  Tester::Observer observe;
  if (counter) observe = [&](const Report& report) { counter->count(report.outputs); };
  Tester tester(session, model.nets.front(), plan.batches.front(), 0, observe);
  Scores scores = tester.run();
  if (plan.nets.size() > 1) scores.merge(Tester(session, model.nets.back(), tester).run());
  add_metrics(world, model.nets.front().net, scores.recordings, scores.outputs);
  LOG(INFO) << fmt::format("Tested {} samples on {}", scores.samples, device->description());
  write_recordings(world, model.nets.front().net, scores.recordings);
  if (counter) counter->remove_own(scores.outputs);
  caffe_log::scores(scores.loss, scores.outputs);
  if (!counter) return;
  runs::Confusion confusion{FLAGS_weights, names, counter->gather(world)};
  if (world.is_root()) report_classes(std::move(confusion));
}

}  // namespace learner::cli
