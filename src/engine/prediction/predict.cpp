#include "engine/prediction/predict.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "caffe/format/net_spec.hpp"
#include "engine/net.hpp"
#include "engine/prediction/images.hpp"
#include "engine/prediction/result_blob.hpp"
#include "engine/prediction/tables.hpp"
#include "engine/weights.hpp"

namespace learner {
namespace {

constexpr Index kUsualTopK = 5;

// A deploy net keeps its batch, which a Reshape may depend on.
void feed_with_images(NetSpec& net, const wire::Preprocessing& preprocessing, Index images,
                      std::optional<int> batch) {
  caffe::LayerParameter& param = net.layers.front().param;
  const Index usual = data_spec(param) ? std::min(batch_size(net), images) : batch_size(net);
  set_batch_size(net, batch.value_or(usual));
  param.set_type("Data");
  param.set_phase(caffe::TEST);
  param.mutable_data_param()->set_source("--images");
  param.mutable_data_param()->set_batch_size(batch.value_or(usual));
  param.mutable_data_param()->clear_shuffle();
  *param.mutable_transform_param() = preprocessing.transform();
}

PredictionTable::Columns choose_columns(const InferenceNet& cut, const NetGraph& net,
                                        std::size_t output, std::optional<int> top_k) {
  const Graph& graph = net.graph;
  const auto mover =
      std::ranges::find(net.layers, NetGraph::Samples::moved, &NetGraph::Layer::samples);
  if (graph.batch > 1 && mover != net.layers.end())
    mover->spec.fail("", "it mixes up the rows of a batch's images; give --batch_size 1");
  const Shape& shape = graph[graph.outputs[output].tensor].shape;
  if (shape.empty() || shape[0] % graph.batch != 0) {
    cut.spec.origin.fail("", "\"{}\" has shape {} for {}, and so no row for each; choose a --blob",
                         cut.blob, to_string(shape), counted(graph.batch, "image"));
  }
  const Index values = element_count(shape) / graph.batch;
  const bool has_classes = cut.has_scores && values > 1 && shape.size() > 1 && shape[1] == values;
  return {cut.blob, values, std::min<Index>(top_k.value_or(has_classes ? kUsualTopK : 0), values)};
}

void log_count(Index images, Index failures) {
  if (failures == images) fail("none of the images can be read");
  LOG(INFO) << "Predicted " << counted(images - failures, "image");
  LOG_IF(WARNING, failures > 0) << fmt::format(
      "{} of the {} images cannot be read, and have empty cells", failures, images);
}

void log_accuracy(World& world, const PredictionTable& table, Index top_k, Index images,
                  Index failures) {
  const PredictionTable::Tally& own = table.tally();
  std::array sums{own.labelled, own.right, own.right_in_top_k, own.unlabelled,
                  own.of_other_classes};
  world.sum(sums);
  const auto [labelled, right, right_in_top_k, unlabelled, of_other_classes] = sums;
  if (labelled + of_other_classes == 0) return;
  LOG_IF(INFO, labelled > 0) << fmt::format("accuracy = {:g}", right / labelled);
  LOG_IF(INFO, labelled > 0 && top_k > 1)
      << fmt::format("top-{} accuracy: {:g}", top_k, right_in_top_k / labelled);
  std::vector<std::string> causes;
  if (failures > 0) causes.push_back(fmt::format("{} cannot be read", failures));
  if (unlabelled > 0) causes.push_back(fmt::format("{:.0f} have no label", unlabelled));
  if (of_other_classes > 0) {
    causes.push_back(fmt::format(
        "{:.0f} have labels that are none of the net's classes ({}); --labels names those",
        of_other_classes, join_first(table.unknown_labels(), ", ")));
  }
  LOG_IF(WARNING, !causes.empty())
      << fmt::format("The accuracy leaves out {:.0f} of the {} images: {}",
                     static_cast<double>(images) - labelled, images, fmt::join(causes, ", and "));
}

// A net may have more scores than its training had classes. Those of the weights do not name a blob
// with fewer, or one that was trained on other labels.
ClassNames classes_for(const NetGraph& net, Index count, const std::string& blob,
                       const std::optional<ClassNames>& given,
                       const wire::Preprocessing& preprocessing) {
  if (given) {
    given->check_count(count, blob);
    return *given;
  }
  const auto head =
      std::find_if(net.layers.rbegin(), net.layers.rend(),
                   [](const NetGraph::Layer& layer) { return !layer.parameters.empty(); });
  if (head != net.layers.rend() &&
      std::ranges::count(preprocessing.other_heads(), head->spec.param.name()) > 0)
    return {};
  const auto& names = preprocessing.class_names();
  return names.size() > count ? ClassNames()
                              : ClassNames({names.begin(), names.end()}, "the weights");
}

// Gives the number of images that could not be read.
Index write_rows(Replica& replica, const PreparedImages& images, std::size_t output, Table& table,
                 const std::function<void(const std::string&)>& write) {
  constexpr Index kMostLoggedFailures = 20;
  World& world = replica.world;
  const CompiledNet& net = replica.model.nets.front();
  const Index batch = net.net.graph.batch;
  const Index rounds = divide_up(images.size(), batch * world.size());
  Net runner(replica, net, 0, rounds * world.size());
  Index failures = 0;
  if (world.is_root()) write(table.header());
  runner.enqueue_pass();
  for (Index round = 0; round < rounds; ++round) {
    if (round + 1 < rounds) runner.enqueue_pass();
    const std::vector<double> values = runner.take_result().outputs[output].values;
    const std::size_t each = values.size() / batch;
    const Index first = runner.shard().first_sample(round);
    std::string rows;
    std::string complaints;
    for (Index number = first; number < std::min(first + batch, images.size()); ++number) {
      const std::string complaint = images.complaint(number);
      complaints += complaint + '\n';
      rows += table.rows(
          number, std::span(values).subspan((number - first) * each, complaint.empty() ? each : 0));
    }
    for (const std::string& lines : world.gather_text(complaints)) {
      for (const std::string& line : split(lines, '\n')) {
        if (++failures <= kMostLoggedFailures) LOG(WARNING) << "Skipping an image: " << line;
      }
    }
    for (const std::string& text : world.gather_text(rows)) {
      if (world.is_root()) write(text);
    }
  }
  return failures;
}

}  // namespace

void predict_images(World& world, Device& device, const NetSpec& net, const ImageSet& set,
                    PredictOptions options, const std::function<void(const std::string&)>& write) {
  InferenceNet cut = inference_net(net, options.blob);
  if (!cut.has_boxes && (options.boxes.least_score || !options.boxes.drawings.empty()))
    fail<UsageError>("--threshold and --draw need a net that ends in a DetectionOutput layer");
  if (cut.has_boxes && options.top_k)
    fail<UsageError>("boxes are chosen by --threshold, not --top_k");
  const std::optional<wire::Preprocessing> stored = stored_preprocessing(options.weights);
  const wire::Preprocessing preprocessing =
      choose_preprocessing(cut.spec.layers.front(), stored, options.preprocessing, source_opener());
  auto images = std::make_shared<const PreparedImages>(set, preprocessing);
  feed_with_images(cut.spec, preprocessing, images->size(), options.batch);
  const Model model(ModelSpec{{cut.spec},
                              [&](const LayerSpec&) { return images; },
                              device.target(),
                              {},
                              budget_on(world, device, options.memory)});
  Replica replica(world, device, model, 0);
  load_all_weights(replica, std::move(options.weights));
  LOG(INFO) << fmt::format("Preprocessing{}: {}", stored ? ", with that of the weights" : "",
                           describe(preprocessing));

  const Graph& graph = model.nets.front().net.graph;
  const std::size_t output =
      std::ranges::find(graph.outputs, cut.blob, &Graph::Output::name) - graph.outputs.begin();
  if (cut.has_boxes) {
    const Index classes = cut.spec.layers.back().param.detection_output_param().num_classes();
    BoxTable table(
        set, *images, transform_of(preprocessing),
        classes_for(model.nets.front().net, classes, cut.blob, options.classes, preprocessing),
        options.boxes);
    LOG(INFO) << fmt::format("Writing the boxes of \"{}\"", cut.blob);
    return log_count(images->size(), write_rows(replica, *images, output, table, write));
  }
  const PredictionTable::Columns columns =
      choose_columns(cut, model.nets.front().net, output, options.top_k);
  LOG(INFO) << (columns.top_k == 0
                    ? fmt::format("Writing the {} values of \"{}\"", columns.values, cut.blob)
                    : fmt::format("Writing the best {} of the {} classes of \"{}\"", columns.top_k,
                                  columns.values, cut.blob));
  PredictionTable table(set, *images, columns,
                        columns.top_k == 0 ? ClassNames()
                                           : classes_for(model.nets.front().net, columns.values,
                                                         cut.blob, options.classes, preprocessing));
  const Index failures = write_rows(replica, *images, output, table, write);
  log_count(images->size(), failures);
  log_accuracy(world, table, columns.top_k, images->size(), failures);
}

}  // namespace learner
