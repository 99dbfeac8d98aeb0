#include "models/jobs/classifier.hpp"

#include <glog/logging.h>

#include "base/text.hpp"

namespace learner::models {
namespace {

constexpr Index kImageNetClasses = 1000;
// BatchNorm's statistics are usually folded into the filters, so nothing damps a large step.
constexpr Recipe kForOnnx{2e-4, 0.9, 30, false};

bool is_onnx_file(const std::string& model) { return to_lower(model).ends_with(".onnx"); }

const Architecture& architecture_named(const std::string& name) {
  static const std::map<std::string, std::string> short_names{{"vit", "vit_base"},
                                                              {"convnext", "convnext_tiny"}};
  std::vector<std::string> names;
  for (const Architecture& known : architectures()) {
    if (known.name == name || known.timm_name == name ||
        (short_names.contains(name) && short_names.at(name) == known.name))
      return known;
    names.push_back(known.name);
  }
  fail<UsageError>("there is no model \"{}\"{}\n`learner new` lists the models", printable(name),
                   did_you_mean(name, names));
}

// Small images gain little from being enlarged more than four times, and each pixel costs time.
Index side_for(const ClassifierRequest& request, Index usual) {
  constexpr Index kMultiple = 32, kSmallest = 96;
  const Index enough = std::max(round_up(4 * request.image_side, kMultiple), kSmallest);
  if (request.size || request.image_side == 0 || enough >= usual)
    return request.size.value_or(usual);
  LOG(INFO) << fmt::format(
      "The images are small, so the net takes them at {0}x{0}; --size chooses another size",
      enough);
  return enough;
}

// It starts near 0, so that its first gradients leave the trained layers as they are.
Name add_new_head(NetDraft& net, const std::string& name, const Name& features, Index classes,
                  double rate) {
  net.comment("The head gives a score for each class. num_output is the number of classes.");
  return net.add(name, "InnerProduct", {features},
                 fmt::format("param {{ lr_mult: {0} }} param {{ lr_mult: {0} decay_mult: 0 }} "
                             "inner_product_param {{ num_output: {1} "
                             "weight_filler {{ type: 'gaussian' std: 0.001 }} }}",
                             rate, classes));
}

std::optional<Checkpoint> checkpoint_for(const Architecture& model, const std::string& source) {
  if (source == "none") return std::nullopt;
  LOG(INFO) << "Starting from the weights " << printable(source);
  Checkpoint checkpoint(source, model.style);
  LOG(INFO) << (checkpoint.licence.empty()
                    ? "They state no licence; look for one where they came from"
                    : "Their licence is " + checkpoint.licence);
  const std::string_view family =
      std::string_view(model.timm_name).substr(0, model.timm_name.rfind("_224"));
  LOG_IF(WARNING, !checkpoint.architecture.empty() && !checkpoint.architecture.starts_with(family))
      << fmt::format("They are for {}, which may differ from {} even if their shapes fit",
                     checkpoint.architecture, model.timm_name);
  return checkpoint;
}

Classifier from_zoo(const ClassifierRequest& request) {
  const Architecture& model = architecture_named(request.model);
  const std::string source = request.pretrained.empty()
                                 ? fmt::format("timm/{}.{}", model.timm_name, model.weights)
                                 : request.pretrained;
  std::optional<Checkpoint> checkpoint = checkpoint_for(model, source);
  Classifier made{model.name,
                  model.summary.substr(0, model.summary.find_first_of(",(")),
                  {},
                  {},
                  checkpoint ? checkpoint->style : model.style,
                  model.recipe,
                  checkpoint.has_value()};
  if (!checkpoint) made.recipe = {1e-3, 1, 1, model.recipe.trains_smaller};
  if (request.size) made.recipe.trains_smaller = false;
  made.description = trim(made.description);
  made.description +=
      checkpoint ? fmt::format(", from the weights {} (licence: {}).", source,
                               checkpoint->licence.empty() ? "not stated" : checkpoint->licence)
                 : ", from random weights.";
  const Shape* head = checkpoint ? checkpoint->shape(model.head + ".bias") : nullptr;
  const Index own_classes = head != nullptr && head->size() == 1 ? head->front() : 0;
  const Index classes = request.classes.value_or(own_classes > 0 ? own_classes : kImageNetClasses);
  const Index side = classes == own_classes ? request.size.value_or(made.style.size)
                                            : side_for(request, made.style.size);
  made.net.add_input("data", {1, 3, side, side});
  Modules modules(made.net, checkpoint ? &*checkpoint : nullptr);
  const std::string context =
      checkpoint ? fmt::format("the weights {} do not fit {}", printable(source), model.name)
                 : model.name;
  with_context(context, [&] {
    const Name features = model.add_backbone(modules, "data");
    made.scores = classes == own_classes ? modules.linear(model.head, features, classes)
                                         : add_new_head(made.net, model.head, features, classes,
                                                        made.recipe.head_factor);
    if (!checkpoint) return;
    checkpoint->skip(model.head);
    checkpoint->check_all_taken();
  });
  return made;
}

// Adds a head for other classes, in place of the last matrix if the scores come straight from that.
Name with_new_head(NetDraft& net, const Name& scores, Index classes) {
  const auto behind = [&](Name blob, std::initializer_list<std::string_view> types) {
    for (const NetDraft::Layer* layer = net.producer(blob);
         layer != nullptr && std::ranges::count(types, layer->param.type()) > 0;
         layer = net.producer(blob))
      blob = layer->param.bottom(0);
    return blob;
  };
  const NetDraft::Layer* last = net.producer(
      behind(scores, {"Reshape", "Split", "Pooling", "Dropout", "Sigmoid", "Softmax", "Power"}));
  const bool is_head =
      last != nullptr && net.shape(scores).size() == 2 &&
      (last->param.type() == "InnerProduct" || last->param.type() == "Convolution");
  Name features = is_head ? last->param.bottom(0) : scores;
  const bool is_map =
      net.shape(features).size() == 4 && (!is_head || last->param.type() == "Convolution");
  LOG(INFO) << (is_head ? fmt::format("The new head replaces the layer \"{}\"", last->param.name())
                        : "The new head reads the model's first output");
  if (is_map)
    features = net.add("head.mean", "Pooling", {features},
                       "pooling_param { pool: AVE global_pooling: true }");
  return add_new_head(net, "head", features, classes, kForOnnx.head_factor);
}

Classifier from_onnx(const ClassifierRequest& request) {
  if (!request.pretrained.empty())
    fail<UsageError>("an ONNX file has its own weights, so it takes no --pretrained");
  importer::ImportedNet imported = importer::import_onnx(
      request.model, request.size ? Shape{0, *request.size, *request.size} : Shape{});
  const Shape shape = imported.net.shape(imported.net.inputs().front());
  if (imported.net.inputs().size() != 1 || shape.size() != 4 || (shape[1] != 1 && shape[1] != 3) ||
      shape[2] != shape[3]) {
    fail(
        "{} must take one batch of square images with 1 or 3 channels, but its first input is {}; "
        "`learner import` takes other models",
        request.model, to_string(shape));
  }
  if (!imported.why_fixed.empty())
    fail("{} works only with a batch of {}: {}", request.model, imported.batch, imported.why_fixed);
  Classifier made{composed(printable(Path(request.model).stem().string())),
                  fmt::format("The model of {}.", Path(request.model).filename().string()),
                  std::move(imported.net),
                  imported.scores,
                  {.size = shape[2]},
                  kForOnnx,
                  true};
  if (shape[1] == 1) made.style.mean = made.style.deviation = {0.5};
  LOG(WARNING) << fmt::format(
      "An ONNX file does not say how to prepare its images, so the job does what is usual in "
      "PyTorch. Correct "
      "transform_param in its net if this model differs{}",
      imported.preprocessing.empty() ? "" : ". It was trained with: " + imported.preprocessing);
  if (request.classes) made.scores = with_new_head(made.net, made.scores, *request.classes);
  made.net.keep_only({made.scores});
  return made;
}

}  // namespace

void check_model_name(const std::string& model) {
  if (!is_onnx_file(model)) architecture_named(model);
}

Classifier make_classifier(const ClassifierRequest& request) {
  Classifier made = is_onnx_file(request.model) ? from_onnx(request) : from_zoo(request);
  // A small part of a small image has too few pixels left to show its class.
  if (request.image_side > 0 && 2 * request.image_side <= made.side()) {
    made.recipe.trains_smaller = false;
    made.recipe.least_area = 0.6;
  }
  return made;
}

}  // namespace learner::models
