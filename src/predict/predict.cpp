#include "predict/predict.hpp"

#include <fmt/format.h>
#include <glog/logging.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "format/data_spec.hpp"
#include "predict/inference_net.hpp"
#include "predict/prepared_images.hpp"
#include "predict/table.hpp"
#include "train/net_runner.hpp"
#include "train/weights.hpp"

namespace learner {
namespace {

constexpr Index kUsualTopK = 5;

// A deploy net keeps its batch, which a Reshape may depend on.
void feed_with_images(NetSpec& net, const wire::Preprocessing& recipe, Index images,
                      std::optional<int> batch) {
  caffe::LayerParameter& param = net.layers.front().param;
  const Index usual = data_spec(param) ? std::min(batch_size(net), images) : batch_size(net);
  set_batch_size(net, batch.value_or(usual));
  param.set_type("Data");
  param.set_phase(caffe::TEST);
  param.mutable_data_param()->set_source("--images");
  param.mutable_data_param()->set_batch_size(batch.value_or(usual));
  param.mutable_data_param()->clear_shuffle();
  *param.mutable_transform_param() = recipe.transform();
}

PredictionTable::Columns choose_columns(const InferenceNet& cut, const Net& net, std::size_t output,
                                        std::optional<int> top_k) {
  const Graph& graph = net.graph;
  const auto mover = std::ranges::find(net.layers, Net::Samples::moved, &Net::Layer::samples);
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

void log_results(World& world, const PredictionTable::Tally& tally, Index top_k, Index images,
                 Index failures) {
  std::array sums{tally.labelled, tally.right, tally.right_in_top_k};
  world.sum(sums);
  if (failures == images) fail("none of the images can be read");
  LOG(INFO) << "Predicted " << counted(images - failures, "image");
  LOG_IF(WARNING, failures > 0) << fmt::format(
      "{} of the {} images cannot be read, and have empty cells", failures, images);
  if (sums[0] == 0) return;
  LOG(INFO) << fmt::format("accuracy = {:g}", sums[1] / sums[0]);
  LOG_IF(INFO, top_k > 1) << fmt::format("top-{} accuracy: {:g}", top_k, sums[2] / sums[0]);
}

// Gives the number of images that could not be read.
Index write_rows(Session& session, const PreparedImages& images, std::size_t output, Table& table,
                 const std::function<void(const std::string&)>& write) {
  constexpr Index kMostLoggedFailures = 20;
  World& world = session.world;
  const CompiledNet& net = session.model.nets.front();
  const Index batch = net.net.graph.batch;
  const Index rounds = divide_up(images.size(), batch * world.size());
  NetRunner runner(session, net, 0, rounds * world.size());
  Index failures = 0;
  if (world.is_root()) write(table.header());
  runner.launch_pass();
  for (Index round = 0; round < rounds; ++round) {
    if (round + 1 < rounds) runner.launch_pass();
    const std::vector<double> values = runner.take_report().outputs[output].values;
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
  const std::optional<wire::Preprocessing> carried = carried_preprocessing(options.weights);
  const wire::Preprocessing recipe =
      choose_recipe(cut.spec.layers.front(), carried, options.preprocessing, source_opener());
  auto images = std::make_shared<const PreparedImages>(set, recipe);
  feed_with_images(cut.spec, recipe, images->size(), options.batch);
  const Model model(ModelRecipe{{cut.spec},
                                [&](const LayerSpec&) { return images; },
                                device.target(),
                                {},
                                budget_on(world, device, options.memory)});
  Session session(world, device, model, 0);
  const WeightsOrigins origins = initialise_weights(session, std::move(options.weights));
  if (!origins.filled.empty()) {
    net.origin.fail("", "the weights lack these layers, so any prediction would be chance: {}",
                    join_first(origins.filled, ", "));
  }
  LOG(INFO) << fmt::format("Preprocessing{}: {}", carried ? ", with that of the weights" : "",
                           describe(recipe));

  const Graph& graph = model.nets.front().net.graph;
  const std::size_t output =
      std::ranges::find(graph.outputs, cut.blob, &Graph::Output::name) - graph.outputs.begin();
  const auto& names = recipe.class_names();
  const ClassNames classes =
      options.classes.value_or(ClassNames({names.begin(), names.end()}, "the weights"));
  if (cut.has_boxes) {
    BoxTable table(set, *images, transform_of(recipe), classes, options.boxes);
    LOG(INFO) << fmt::format("Writing the boxes of \"{}\"", cut.blob);
    return log_results(world, {}, 0, images->size(),
                       write_rows(session, *images, output, table, write));
  }
  const PredictionTable::Columns columns =
      choose_columns(cut, model.nets.front().net, output, options.top_k);
  LOG(INFO) << (columns.top_k == 0
                    ? fmt::format("Writing the {} values of \"{}\"", columns.values, cut.blob)
                    : fmt::format("Writing the best {} of the {} classes of \"{}\"", columns.top_k,
                                  columns.values, cut.blob));
  PredictionTable table(set, *images, columns, classes);
  const Index failures = write_rows(session, *images, output, table, write);
  log_results(world, table.tally(), columns.top_k, images->size(), failures);
}

}  // namespace learner
