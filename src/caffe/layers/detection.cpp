// The layers that read a detector's offsets and scores, and its anchors.

#include <cmath>

#include "caffe/layers/layer.hpp"
#include "caffe/layers/settings.hpp"
#include "compiler/ops/detect.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/lookup.hpp"
#include "compiler/ops/loss_terms.hpp"
#include "compiler/ops/match_anchors.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/softmax.hpp"

namespace learner::caffe {
namespace {

using Loss = caffe::MultiBoxLossParameter;

// Checks the fields of one message.
struct Fields {
  void refuse(bool is_asked, const char* field, const char* value) const {
    if (is_asked) Layer::fail(message + field, "{}: {} is not supported", field, value);
  }

  float within(const char* field, float value, float least, float most) const {
    return caffe::within(message + field, value, least, most);
  }

  std::string message;
};

struct Detector {
  Index images, anchors, classes;
};

Detector detector_of(const Layer& layer, const Fields& fields, Index classes) {
  constexpr Index kMostAnchors = Index{1} << 24;  // Anchors are counted in floats.
  const Shape& given = layer.shape(2);
  if (given.size() < 3 || given[0] != 1 || given[1] != 2 || element_count(given) % 8 != 0)
    fail("its third bottom of shape {} must be PriorBox's 1x2x4B anchors", to_string(given));
  const Detector detector{compiler::ChannelSplit(layer.shape(0)).outer, element_count(given) / 8,
                          classes};
  if (detector.anchors > kMostAnchors) fail("the limit is {} anchors", kMostAnchors);
  const Index places = detector.images * detector.anchors;
  if (element_count(layer.shape(0)) != 4 * places) {
    fail("its first bottom of shape {} needs 4 offsets for each of the {} anchors",
         to_string(layer.shape(0)), detector.anchors);
  }
  if (const Index scores = element_count(layer.shape(1));
      scores % places != 0 || scores / places != classes) {
    Layer::fail(fields.message + "num_classes",
                "num_classes is {}, but its second bottom of shape {} has {:g} scores for each of "
                "the {} anchors",
                classes, to_string(layer.shape(1)),
                static_cast<double>(scores) / static_cast<double>(places), detector.anchors);
  }
  return detector;
}

ops::BoxCode code_of(caffe::PriorBoxParameter::CodeType type) {
  return static_cast<ops::BoxCode>(type - caffe::PriorBoxParameter::CORNER);
}

bool mines(const Loss& param) {
  return param.has_do_neg_mining() ? param.do_neg_mining() : param.mining_type() != Loss::NONE;
}

ops::AnchorTargets targets_of(const Layer& layer, const Fields& fields, const Detector& detector) {
  const Loss& p = layer.param().multibox_loss_param();
  Graph& graph = layer.graph();
  const Shape& shape = layer.shape(3);
  if (shape.size() < 2 || shape[0] != detector.images ||
      shape.back() != ops::kValuesOf<ops::ObjectRow>) {
    fail("its fourth bottom of shape {} must be AnnotatedData's {}x1xBx8 boxes", to_string(shape),
         detector.images);
  }
  const float least = fields.within("overlap_threshold", p.overlap_threshold(), 0, 1);
  const ops::AnchorTargets targets = ops::match_anchors(
      graph, layer.bottom(3), layer.bottom(2),
      {.images = detector.images,
       .objects = element_count(shape) / detector.images / ops::kValuesOf<ops::ObjectRow>,
       .anchors = detector.anchors,
       .code = code_of(p.code_type()),
       .background =
           fields.within("background_label_id", static_cast<float>(p.background_label_id()), 0,
                         static_cast<float>(detector.classes - 1)),
       .least_overlap = p.match_type() == Loss::BIPARTITE ? INFINITY : least,
       .negative_overlap =
           mines(p) ? fields.within("neg_overlap", p.neg_overlap(), 0, 1) : INFINITY,
       .uses_difficult = p.use_difficult_gt()});
  ops::check_indices(graph, targets.object_classes, detector.classes,
                     static_cast<int>(ops::kUnused), layer.spec().where() + ": the class",
                     fmt::format("is the background's, or is not below num_classes {}; correct "
                                 "that field or the record",
                                 detector.classes),
                     p.background_label_id());
  return targets;
}

TensorId offset_cost(const Layer& layer, const ops::AnchorTargets& targets) {
  Graph& graph = layer.graph();
  const TensorId found =
      ops::in_fp32(graph, ops::reshape(graph, layer.bottom(0), graph[targets.offsets].shape));
  const TensorId errors =
      ops::multiply(graph, ops::add(graph, found, targets.offsets, 1, -1), targets.matched);
  const bool is_smooth = layer.param().multibox_loss_param().loc_loss_type() != Loss::L2;
  return ops::total(graph, ops::huber_terms(graph, errors, is_smooth ? 1 : INFINITY));
}

// The sum over each anchor's classes.
TensorId logistic_rows(Graph& graph, TensorId scores, TensorId targets) {
  const Shape& shape = graph[scores].shape;
  return ops::sum_repeats(graph, ops::logistic_terms(graph, scores, targets, std::nullopt),
                          {shape[0], shape[1], 1}, {shape[0]});
}

// 1 / (1 + an anchor's cost as background), in each of its columns.
TensorId logistic_ease(Graph& graph, TensorId scores, Index background) {
  const Shape shape = graph[scores].shape;
  std::vector<float> target(shape[1]);
  target[background] = 1;
  const TensorId targets =
      ops::repeat(graph, graph.add_constant({shape[1]}, target), {1, shape[0], shape[1]}, shape);
  const TensorId costs = logistic_rows(graph, ops::stop_gradient(graph, scores), targets);
  return ops::repeat(graph, ops::power(graph, ops::linear(graph, costs, 1, 1), -1),
                     {shape[0], shape[1], 1}, shape);
}

TensorId logistic_cost(Graph& graph, TensorId scores, const ops::CheckedLabels& labels) {
  const TensorId counts = ops::unary(graph, ops::view(graph, labels.labels, {labels.rule.rows}),
                                     {ops::UnaryOp::Kind::differs, ops::kIgnoredAnchor});
  return ops::total(
      graph,
      ops::multiply(graph, logistic_rows(graph, scores, ops::one_hot(graph, labels)), counts));
}

void multibox_loss_layer(Layer& layer) {
  const Loss& p = layer.param().multibox_loss_param();
  const Fields fields{"multibox_loss_param."};

  fields.refuse(p.mining_type() == Loss::HARD_EXAMPLE, "mining_type", "HARD_EXAMPLE");
  fields.refuse(!p.share_location(), "share_location", "false");
  fields.refuse(!p.use_prior_for_matching(), "use_prior_for_matching", "false");
  fields.refuse(p.encode_variance_in_target(), "encode_variance_in_target", "true");
  fields.refuse(p.ignore_cross_boundary_bbox(), "ignore_cross_boundary_bbox", "true");
  fields.refuse(p.map_object_to_agnostic(), "map_object_to_agnostic", "true");
  fields.refuse(p.has_nms_param() && p.nms_param().nms_threshold() > 0, "nms_param", "{ ... }");
  Graph& graph = layer.graph();
  const Detector detector = detector_of(layer, fields, p.num_classes());
  const Index places = detector.images * detector.anchors;
  const ops::AnchorTargets targets = targets_of(layer, fields, detector);

  const TensorId scores = ops::axes_as_channels(
      graph, ops::reshape(graph, layer.bottom(1), {places, detector.classes}), 1, 2);
  const TensorId matches = ops::linear(graph, ops::total(graph, targets.matched), 0.25F);
  const TensorId divisor =
      loss_divisor(layer, caffe::LossParameter::VALID, {matches, places, detector.images});
  // The higher `ease` is, the more surely an anchor is background.
  const auto chosen_classes = [&](TensorId ease) {
    const TensorId classes =
        !mines(p)
            ? targets.classes
            : ops::keep_hard_negatives(
                  graph, targets.classes, ease,
                  {detector.images, detector.anchors, detector.classes, p.background_label_id(),
                   fields.within("neg_pos_ratio", p.neg_pos_ratio(), 0, 1e6F)});
    return ops::CheckedLabels{
        classes, matches, {places, detector.classes, true, ops::kIgnoredAnchor}};
  };
  TensorId class_cost = TensorId::none;
  if (p.conf_loss_type() == Loss::LOGISTIC) {
    const ops::CheckedLabels labels =
        chosen_classes(logistic_ease(graph, scores, p.background_label_id()));
    class_cost =
        ops::multiply(graph, logistic_cost(graph, scores, labels), ops::power(graph, divisor, -1));
  } else {
    const TensorId odds = ops::stop_gradient(graph, ops::softmax(graph, scores));
    class_cost = ops::cross_entropy(graph, scores, odds, chosen_classes(odds), divisor, 0);
  }
  layer.add_top(
      ops::add(graph, class_cost,
               ops::multiply(graph, offset_cost(layer, targets), ops::power(graph, divisor, -1)), 1,
               fields.within("loc_weight", p.loc_weight(), 0, 1e6F)));
}

void detection_output_layer(Layer& layer) {
  const caffe::DetectionOutputParameter& p = layer.param().detection_output_param();
  const Fields fields{"detection_output_param."};
  fields.refuse(!p.share_location(), "share_location", "false");
  fields.refuse(p.variance_encoded_in_target(), "variance_encoded_in_target", "true");
  const auto [images, anchors, classes] = detector_of(layer, fields, p.num_classes());
  const auto at_most = [](Index limit, Index all) {
    return limit > 0 ? std::min(limit, all) : all;
  };
  const Index candidates = at_most(p.nms_param().top_k(), anchors);
  const Fields nms{fields.message + "nms_param."};
  layer.add_top(ops::detect(
      layer.graph(), layer.bottom(0), layer.bottom(1), layer.bottom(2),
      {.images = images,
       .anchors = anchors,
       .classes = classes,
       .background = p.background_label_id(),
       .code = code_of(p.code_type()),
       .least_score = p.has_confidence_threshold() ? p.confidence_threshold() : -INFINITY,
       .candidates = candidates,
       .most_overlap = nms.within("nms_threshold", p.nms_param().nms_threshold(), 0, 1),
       .overlap_decay = nms.within("eta", p.nms_param().eta(), 0, 1),
       .kept = at_most(p.keep_top_k(), candidates * classes),
       .clips = p.clip()}));
}

const RegisterLayer kMultiBoxLoss({.name = "MultiBoxLoss",
                                   .emit = multibox_loss_layer,
                                   .bottoms = {4, 4},
                                   .tops = {0, 1},
                                   .role = Role::loss});
const RegisterLayer kDetectionOutput({.name = "DetectionOutput",
                                      .emit = detection_output_layer,
                                      .bottoms = {3, 3},
                                      .result = LayerType::Result::boxes});

}  // namespace
}  // namespace learner::caffe
