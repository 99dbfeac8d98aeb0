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

namespace learner::engine {

using caffe::NetGraph;
using data::ClassNames;

namespace {

constexpr Index kUsualTopK = 5;

// Replaces the net's input layer with a source of image files. A deploy net keeps its batch, which
// a Reshape may depend on.
caffe::NetSpec fed_with_images(caffe::NetSpec net, std::size_t input,
                               const wire::Preprocessing& preprocessing, Index images,
                               std::optional<int> batch) {
  caffe::LayerParameter& param = net.layers[input].param;
  const std::optional<caffe::DataSpec> data = caffe::data_spec(param);
  if (keeps_own_sizes(preprocessing) && !batch) batch = 1;
  if (!batch) batch = data ? std::min(data->batch, images) : caffe::batch_size(net);
  caffe::set_batch_size(net, *batch);
  caffe::make_database_layer(param, *batch);
  param.set_phase(caffe::TEST);
  param.mutable_top()->DeleteSubrange(1, param.top_size() - 1);
  param.clear_loss_weight();
  param.mutable_data_param()->set_source("--images");
  param.mutable_data_param()->clear_shuffle();
  *param.mutable_transform_param() = preprocessing.transform();
  // Other sources do not run, and must not set the batch.
  for (caffe::LayerSpec& layer : net.layers) {
    if (layer.role() == caffe::Role::source) caffe::set_data_batch(layer.param, *batch);
  }
  return net;
}

PredictionTable::Columns choose_columns(const ResultBlob& result, const NetGraph& net,
                                        std::optional<int> top_k) {
  const compiler::Graph& graph = net.graph;
  const compiler::Tensor& blob = graph[graph.outputs.back().tensor];
  const Shape& shape = blob.shape;
  const auto mover =
      std::ranges::find(net.layers, NetGraph::SampleUse::reordered, &NetGraph::Layer::samples);
  const bool is_mixed_up = graph.batch > 1 && !blob.samples.are_outermost();
  if (is_mixed_up && mover != net.layers.end())
    mover->spec.fail("", "it mixes the rows of different images in a batch; give --batch_size 1");
  if (shape.empty() || shape[0] % graph.batch != 0 || is_mixed_up) {
    net.origin.fail("",
                    "\"{}\" has shape {} for {}, so it does not have a row for each image; choose "
                    "another with --blob",
                    result.name, to_string(shape), counted(graph.batch, "image"));
  }
  const Index values = element_count(shape) / graph.batch;
  const bool has_classes =
      result.has_scores && values > 1 && shape.size() > 1 && shape[1] == values;
  return {result.name, values,
          std::min<Index>(top_k.value_or(has_classes ? kUsualTopK : 0), values)};
}

void log_count(Index images, Index failures) {
  if (failures == images) fail("none of the images can be read");
  LOG(INFO) << "Predicted " << counted(images - failures, "image");
  LOG_IF(WARNING, failures > 0) << fmt::format(
      "{} of the {} images cannot be read, and have empty cells", failures, images);
}

void log_accuracy(distributed::World& world, const PredictionTable& table, Index top_k,
                  Index images, Index failures) {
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
    causes.push_back(
        fmt::format("{:.0f} have labels that are not among the net's classes ({}); name the "
                    "classes with --labels",
                    of_other_classes, join_first(table.unknown_labels(), ", ")));
  }
  LOG_IF(WARNING, !causes.empty())
      << fmt::format("The accuracy leaves out {:.0f} of the {} images: {}",
                     static_cast<double>(images) - labelled, images, fmt::join(causes, ", and "));
}

// A net may have more scores than its training had classes. The weights' class names do not apply
// to a blob with fewer, or one that was trained on other labels.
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

// Returns the number of images that could not be read.
Index write_rows(Replica& replica, const PreparedImages& images, Table& table,
                 const std::function<void(const std::string&)>& write) {
  constexpr Index kMostLoggedFailures = 20;
  distributed::World& world = replica.world;
  const Index batch = replica.model.nets.front().batch();
  const Index rounds = divide_up(images.size(), batch * world.size());
  Net net(replica, 0, Net::shard_of(world, replica.model.nets.front(), 0, rounds * world.size()));
  Index failures = 0;
  if (world.is_root()) write(table.header());
  net.enqueue_pass();
  for (Index round = 0; round < rounds; ++round) {
    if (round + 1 < rounds) net.enqueue_pass();
    const caffe::Blob blob = std::move(net.take_result_in_range().fetched.front());
    Shape shape = blob.shape;
    shape.front() /= batch;
    const std::size_t each = blob.values.size() / batch;
    const Index first = net.shard().first_sample(round);
    std::string rows;
    std::string complaints;
    for (Index number = first; number < std::min(first + batch, images.size()); ++number) {
      const std::string complaint = images.complaint(number);
      complaints += complaint + '\n';
      rows += table.rows(
          number, shape,
          std::span(blob.values).subspan((number - first) * each, complaint.empty() ? each : 0));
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

void predict_images(distributed::World& world, backend::Device& device, const caffe::NetSpec& net,
                    const ImageSet& set, PredictOptions options,
                    const std::function<void(const std::string&)>& write) {
  const ResultBlob result = find_result_blob(net, options.blob);
  if (!result.has_boxes && (options.boxes.least_score || !options.boxes.drawings.empty()))
    fail<UsageError>("--threshold and --draw need a net that ends in a DetectionOutput layer");
  if (result.has_boxes && options.top_k)
    fail<UsageError>("boxes are chosen by --threshold, not --top_k");
  const std::optional<wire::Preprocessing> stored = caffe::stored_preprocessing(options.weights);
  const wire::Preprocessing preprocessing = choose_preprocessing(
      net.layers[result.input], stored, options.preprocessing, data::source_opener());
  auto images = std::make_shared<const PreparedImages>(set, preprocessing);
  const Model model(
      ModelSpec{{fed_with_images(net, result.input, preprocessing, images->size(), options.batch)},
                [&](const caffe::LayerSpec&) { return images; },
                device.target(),
                {},
                budget_on(world, device, options.memory),
                {result.request()}});
  Replica replica(world, device, model, 0);
  load_all_weights(replica, std::move(options.weights));
  LOG(INFO) << fmt::format("Preprocessing{}: {}",
                           stored ? ", using the settings stored in the weights" : "",
                           describe(preprocessing));

  if (result.has_boxes) {
    const Index classes =
        net.layers[result.fetch.top.layer].param.detection_output_param().num_classes();
    BoxTable table(
        set, *images, transform_of(preprocessing),
        classes_for(model.nets.front().net, classes, result.name, options.classes, preprocessing),
        options.boxes);
    LOG(INFO) << fmt::format("Writing the boxes of \"{}\"", result.name);
    return log_count(images->size(), write_rows(replica, *images, table, write));
  }
  PredictionTable::Columns columns = choose_columns(result, model.nets.front().net, options.top_k);
  columns.has_shapes = columns.top_k == 0 && keeps_own_sizes(preprocessing);
  LOG(INFO) << (columns.has_shapes
                    ? fmt::format("Writing the shape and the values of \"{}\"", result.name)
                : columns.top_k == 0
                    ? fmt::format("Writing the {} values of \"{}\"", columns.values, result.name)
                    : fmt::format("Writing the best {} of the {} classes of \"{}\"", columns.top_k,
                                  columns.values, result.name));
  PredictionTable table(set, *images, columns,
                        columns.top_k == 0
                            ? ClassNames()
                            : classes_for(model.nets.front().net, columns.values, result.name,
                                          options.classes, preprocessing));
  const Index failures = write_rows(replica, *images, table, write);
  log_count(images->size(), failures);
  log_accuracy(world, table, columns.top_k, images->size(), failures);
}

}  // namespace learner::engine
