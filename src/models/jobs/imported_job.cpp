#include <glog/logging.h>

#include "base/text.hpp"
#include "models/jobs/jobs.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models {
namespace {

caffe::LayerParameter stand_in_layer(const NetDraft& net, const Name& target,
                                     const Shape& target_shape, Index batch) {
  const Index traced = net.shape(net.inputs().front()).front();
  caffe::LayerParameter layer;
  layer.set_name("input");
  layer.set_type("DummyData");
  const auto add = [&](const Name& top, Shape shape, const char* filler) {
    if (!shape.empty() && shape.front() == traced) shape.front() = batch;
    layer.add_top(top);
    layer.mutable_dummy_data_param()->add_shape()->mutable_dim()->Assign(shape.begin(),
                                                                         shape.end());
    layer.mutable_dummy_data_param()->add_data_filler()->set_type(filler);
  };
  // An Embed layer takes only whole numbers.
  const bool has_table = std::ranges::any_of(
      net.layers(), [](const NetDraft::Layer& other) { return other.param.type() == "Embed"; });
  for (const Name& input : net.inputs())
    add(input, net.shape(input), has_table ? "constant" : "gaussian");
  add(target, target_shape, "constant");
  return layer;
}

}  // namespace

void use_stand_in_data(NetDraft& net, const Name& scores, Index batch, JobFolder::Texts& texts) {
  const Shape& shape = net.shape(scores);
  const bool classifies = shape.size() == 2 && shape[1] > 1;
  const Name target = net.unique(classifies ? "label" : "target");
  texts.sources =
      comment_text(
          "A stand-in that gives random values. Replace it with a layer that reads your data and "
          "has the same tops, such as Data or NumpyData.") +
      layer_text(stand_in_layer(net, target, classifies ? Shape{shape[0]} : shape, batch));
  texts.losses =
      comment_text(
          classifies
              ? "The loss of a classifier."
              : "The squared distance to the target. Choose the loss that suits your task.") +
      layer_text(net.unique("loss"), classifies ? "SoftmaxWithLoss" : "EuclideanLoss",
                 {scores, target});
  texts.solver = R"(# A small rate suits weights that are already trained.
type: "AdamW"
base_lr: 1e-5
momentum: 0.9
weight_decay: 0.01
lr_policy: "cosine"
# Enough to see that the net trains. With real data, give `epochs` instead, and add `test_epochs`.
max_iter: 10
display: 1
)";
  LOG(INFO) << fmt::format(
      "The job trains on random values until you put your data into its {}. For a folder of "
      "photos, `learner new` does that with --data",
      kNetFile);
}

void write_imported_job(const Path& file, const Shape& sample, JobFolder& folder) {
  constexpr Index kUsualBatch = 8;
  importer::ImportedNet imported = importer::import_onnx(file, sample);
  NetDraft& net = imported.net;
  LOG(INFO) << fmt::format("Imported {}", counted(std::ssize(net.layers()), "layer"));
  for (const Name& input : net.inputs())
    LOG(INFO) << fmt::format("Input \"{}\": {}", input, to_string(net.shape(input)));
  for (const Name& output : imported.outputs)
    LOG(INFO) << fmt::format("Output \"{}\": {}", output, to_string(net.shape(output)));
  std::vector<std::string> sharers;
  for (const NetDraft::Layer& layer : net.layers()) {
    if (std::ranges::any_of(layer.param.param(), &caffe::ParamSpec::has_name))
      sharers.push_back(layer.param.name());
  }
  LOG_IF(INFO, !sharers.empty())
      << "These layers share weights, through the names in their `param`: "
      << join_first(sharers, ", ");
  LOG_IF(WARNING, !imported.why_fixed.empty())
      << fmt::format("The batch size must stay {}: {}", imported.batch, imported.why_fixed);
  JobFolder::Texts texts{.name = composed(printable(file.stem().string())),
                         .description = fmt::format("The model of {}.", file.filename().string())};
  const Shape& scores = net.shape(imported.scores);
  const bool is_free =
      imported.why_fixed.empty() && !scores.empty() && scores.front() == imported.batch;
  use_stand_in_data(net, imported.scores, is_free ? kUsualBatch : imported.batch, texts);
  std::erase(imported.outputs, imported.scores);
  if (!imported.outputs.empty())
    texts.losses += layer_text(net.unique("not_logged"), "Silence", imported.outputs);
  folder.finish(net, texts, {});
}

}  // namespace learner::models
