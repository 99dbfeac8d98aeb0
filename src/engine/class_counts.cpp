#include "engine/class_counts.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "caffe/layers/settings.hpp"

namespace learner {
namespace {

std::vector<LayerSpec>::iterator find_classifier(NetSpec& net) {
  for (const char* type :
       {"Accuracy", "SoftmaxWithLoss", "MultinomialLogisticLoss", "InfogainLoss", "HingeLoss"}) {
    for (auto layer = net.layers.end(); layer != net.layers.begin();) {
      --layer;
      if (layer->param.type() == type && layer->param.bottom_size() >= 2) return layer;
    }
  }
  net.origin.fail("", "the net has no Accuracy layer and no loss over classes to count them by");
}

int class_axis(const caffe::LayerParameter& classifier) {
  if (classifier.type() == "Accuracy") return classifier.accuracy_param().axis();
  if (classifier.type() == "InfogainLoss") return classifier.infogain_loss_param().axis();
  return classifier.softmax_param().axis();
}

std::optional<int> uncounted_label(const caffe::LayerParameter& layer) {
  if (layer.accuracy_param().has_ignore_label()) return layer.accuracy_param().ignore_label();
  const bool is_sigmoid = layer.type() == "SigmoidCrossEntropyLoss";
  if (!is_sigmoid && layer.type() != "SoftmaxWithLoss" && layer.type() != "InfogainLoss")
    return std::nullopt;
  using Param = caffe::LossParameter;
  const bool is_counted =
      normalisation_of(layer.loss_param(), is_sigmoid ? Param::BATCH_SIZE : Param::VALID) ==
      Param::VALID;
  if (is_counted && layer.loss_param().has_ignore_label()) return layer.loss_param().ignore_label();
  return std::nullopt;
}

}  // namespace

ClassCounter::ClassCounter(NetSpec& net) {
  const auto classifier = find_classifier(net);
  const caffe::LayerParameter& param = classifier->param;
  predictions_ = "predictions of " + param.name();
  labels_ = "labels of " + param.name();
  scores_ = param.bottom(0);
  axis_ = class_axis(param);
  if (param.accuracy_param().has_ignore_label()) ignored_ = param.accuracy_param().ignore_label();
  if (param.loss_param().has_ignore_label()) ignored_ = param.loss_param().ignore_label();
  std::vector readers{bottom_reader(*classifier, 0, "ArgMax", predictions_),
                      bottom_reader(*classifier, 1, "Split", labels_)};
  readers.front().param.mutable_argmax_param()->set_axis(axis_);
  net.layers.insert(classifier, readers.begin(), readers.end());
}

void ClassCounter::check_names(const ClassNames& names, const NetGraph& net) const {
  const Shape& shape =
      std::ranges::find(net.tops.rbegin(), net.tops.rend(), scores_, &NetGraph::Top::name)->shape;
  names.check_count(shape[canonical_axis(shape, axis_)], scores_);
}

void ClassCounter::count(const std::vector<OutputValues>& batch) {
  const auto& predictions = std::ranges::find(batch, predictions_, &OutputValues::name)->values;
  const auto& labels = std::ranges::find(batch, labels_, &OutputValues::name)->values;
  for (std::size_t i = 0; i < std::min(labels.size(), predictions.size()); ++i) {
    const auto label = std::lround(labels[i]);
    if (label != ignored_) ++counts_[{label, static_cast<Index>(predictions[i])}];
  }
}

void ClassCounter::remove_own(std::vector<OutputValues>& outputs) const {
  std::erase_if(outputs, [&](const OutputValues& output) {
    return output.name == predictions_ || output.name == labels_;
  });
}

ClassCounter::Counts ClassCounter::gather(World& world) const {
  std::string own;
  for (const auto& [pair, count] : counts_)
    own += fmt::format("{} {} {}\n", pair.first, pair.second, count);
  Counts all;
  for (const std::string& text : world.gather_text(own)) {
    std::istringstream numbers(text);
    for (Index label = 0, prediction = 0, count = 0; numbers >> label >> prediction >> count;)
      all[{label, prediction}] += count;
  }
  return all;
}

void CountedMeans::add_readers(NetSpec& net) {
  for (auto layer = net.layers.begin(); layer != net.layers.end(); ++layer) {
    const caffe::LayerParameter& param = layer->param;
    const std::optional<int> ignored = uncounted_label(param);
    const bool has_classes = param.type() == "Accuracy" && param.top_size() == 2;
    if (param.bottom_size() < 2 || param.top().empty() || (!ignored && !has_classes)) continue;
    const std::string labels = "counted labels of " + param.top(0);
    means_[param.top(0)] = {labels, ignored, false};
    if (has_classes) means_[param.top(1)] = {labels, ignored, true};
    layer = net.layers.insert(layer, bottom_reader(*layer, 1, "Split", labels)) + 1;
  }
}

void CountedMeans::count(const std::vector<OutputValues>& batch) {
  for (const OutputValues& output : batch) {
    const auto found = means_.find(output.name);
    if (found == means_.end()) continue;
    Mean& mean = found->second;
    mean.sums.resize(output.values.size());
    mean.counts.resize(output.values.size());
    for (const double value : std::ranges::find(batch, mean.labels, &OutputValues::name)->values) {
      if (std::lround(value) == mean.ignored) continue;
      const std::size_t place = mean.is_by_class ? std::lround(value) : 0;
      mean.sums.at(place) += output.values[place];
      ++mean.counts[place];
    }
  }
}

void CountedMeans::correct(World& world, Scores& scores) {
  for (OutputValues& output : scores.outputs) {
    const auto found = means_.find(output.name);
    if (found == means_.end()) continue;
    Mean& mean = found->second;
    for (std::vector<double>* values : {&mean.sums, &mean.counts}) {
      values->resize(output.values.size());
      world.sum(*values);
    }
    for (std::size_t i = 0; i < output.values.size(); ++i) {
      const double value = mean.sums[i] / std::max(mean.counts[i], 1.0);
      scores.loss += output.loss_weight * (value - std::exchange(output.values[i], value));
    }
  }
  for (const auto& entry : means_)
    std::erase_if(scores.outputs,
                  [&](const OutputValues& output) { return output.name == entry.second.labels; });
}

}  // namespace learner
