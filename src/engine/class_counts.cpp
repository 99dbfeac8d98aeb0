#include "engine/class_counts.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>
#include <utility>

namespace learner::engine {

using caffe::Role;

namespace {

// A layer such as Accuracy shows what the net's author wants counted. Among losses, a softmax loss
// is most likely the main one.
std::optional<std::size_t> find_classifier(const caffe::NetSpec& net) {
  std::optional<std::size_t> best;
  int best_rank = 0;
  for (std::size_t i = 0; i < net.layers.size(); ++i) {
    const std::optional<caffe::Classifier> classifier = net.layers[i].classifier();
    if (!classifier || !classifier->has_one_label() || net.layers[i].role() == Role::metric)
      continue;
    const int rank = net.layers[i].role() == Role::score                                ? 2
                     : classifier->activation == caffe::Classifier::Activation::softmax ? 1
                                                                                        : 0;
    if (rank < best_rank) continue;
    best = i;
    best_rank = rank;
  }
  return best;
}

std::optional<std::size_t> find_labelled_images(const caffe::NetSpec& net, std::size_t classifier) {
  const caffe::TopId labels = caffe::top_behind(net, classifier, 1);
  const std::optional<caffe::SourceType>& source = net.layers[labels.layer].type().source;
  const bool are_images = source && source->content == caffe::SourceType::Content::images;
  return are_images && labels.index == 1 ? std::optional(labels.layer) : std::nullopt;
}

void keep_worst(std::vector<ClassResults::Mistake>& mistakes) {
  constexpr std::size_t kMostMistakes = 24;
  std::ranges::sort(mistakes, {}, [](const ClassResults::Mistake& mistake) {
    return std::pair(-mistake.confidence, mistake.record);
  });
  // A test of a given number of batches may read a record twice.
  const auto repeats = std::ranges::unique(mistakes, {}, &ClassResults::Mistake::record);
  mistakes.resize(std::min<std::size_t>(repeats.begin() - mistakes.begin(), kMostMistakes));
}

}  // namespace

bool ClassCounter::labels_whole_images(const caffe::NetSpec& net) {
  const std::optional<std::size_t> layer = find_classifier(net);
  return layer && find_labelled_images(net, *layer);
}

ClassCounter::ClassCounter(const caffe::NetSpec& net, caffe::NetRequest& request)
    : first_fetched_(request.fetched.size()) {
  const std::optional<std::size_t> layer = find_classifier(net);
  if (!layer) {
    net.origin.fail("",
                    "the net has no Accuracy layer and no classification loss, so there are no "
                    "results per class");
  }
  classifier_ = net.layers[*layer].classifier().value();
  scores_ = caffe::top_behind(net, *layer, 0);
  image_layer_ = find_labelled_images(net, *layer);
  request.fetched.push_back({scores_, caffe::Fetch::Kind::argmax, classifier_.axis});
  request.fetched.push_back({caffe::top_behind(net, *layer, 1)});
  if (image_layer_)
    request.fetched.push_back({scores_, caffe::Fetch::Kind::softmax, classifier_.axis});
}

void ClassCounter::check_names(const data::ClassNames& names, const caffe::NetGraph& net) const {
  const caffe::NetGraph::Top& scores = *net.top(scores_);
  names.check_count(scores.shape[canonical_axis(scores.shape, classifier_.axis)], scores.name);
}

void ClassCounter::count(const PassResult& batch, const Net& net, Index index) {
  const std::vector<float>& predictions = batch.fetched[first_fetched_].values;
  const std::vector<float>& labels = batch.fetched[first_fetched_ + 1].values;
  const Index rows = std::min(std::ssize(labels), std::ssize(predictions));
  for (Index row = 0; row < rows; ++row) {
    const Index label = std::lround(labels[row]);
    const auto prediction = static_cast<Index>(predictions[row]);
    if (label == classifier_.ignored_label) continue;
    ++own_.counts[{label, prediction}];
    if (!image_layer_ || label == prediction) continue;
    const std::vector<float>& odds = batch.fetched[first_fetched_ + 2].values;
    if (const float confidence = odds[std::ssize(odds) / rows * row + prediction];
        std::isfinite(confidence))
      own_.worst.push_back(
          {net.record_at(*image_layer_, index, row), label, prediction, confidence});
  }
  keep_worst(own_.worst);
}

ClassResults ClassCounter::gather(distributed::World& world, const CompiledNet& net) {
  std::string counts;
  for (const auto& [pair, count] : own_.counts)
    counts += fmt::format("{} {} {}\n", pair.first, pair.second, count);
  std::string mistakes;
  for (const auto& [record, label, prediction, confidence] : own_.worst)
    mistakes += fmt::format("{} {} {} {}\n", record, label, prediction, confidence);
  own_ = {};

  ClassResults all;
  for (const std::string& text : world.gather_text(counts)) {
    std::istringstream numbers(text);
    for (Index label = 0, prediction = 0, count = 0; numbers >> label >> prediction >> count;)
      all.counts[{label, prediction}] += count;
  }
  for (const std::string& text : world.gather_text(mistakes)) {
    std::istringstream numbers(text);
    for (ClassResults::Mistake m{}; numbers >> m.record >> m.label >> m.prediction >> m.confidence;)
      all.worst.push_back(m);
  }
  keep_worst(all.worst);
  if (image_layer_) all.source = net.sources[net.net.data_index(*image_layer_)];
  return all;
}

void CountedMeans::fetch_labels(const caffe::NetSpec& net, caffe::NetRequest& request) {
  for (std::size_t i = 0; i < net.layers.size(); ++i) {
    const caffe::LayerSpec& layer = net.layers[i];
    const std::optional<caffe::Classifier> classifier = layer.classifier();
    if (!classifier || layer.role() == Role::metric || layer.param.top().empty()) continue;
    const bool has_classes = layer.role() == Role::score && layer.param.top_size() == 2;
    if (!classifier->averages_counted_labels && !has_classes) continue;
    means_[layer.param.top(0)] = {request.fetched.size(), classifier->ignored_label, false};
    if (has_classes)
      means_[layer.param.top(1)] = {request.fetched.size(), classifier->ignored_label, true};
    request.fetched.push_back({caffe::top_behind(net, i, 1)});
  }
}

void CountedMeans::count(const PassResult& batch) {
  for (const backend::OutputValues& output : batch.outputs) {
    const auto found = means_.find(output.name);
    if (found == means_.end()) continue;
    Mean& mean = found->second;
    mean.sums.resize(output.values.size());
    mean.counts.resize(output.values.size());
    for (const float value : batch.fetched[mean.labels].values) {
      if (std::lround(value) == mean.ignored) continue;
      const std::size_t place = mean.is_by_class ? std::lround(value) : 0;
      mean.sums.at(place) += output.values[place];
      ++mean.counts[place];
    }
  }
}

double CountedMeans::correct(distributed::World& world,
                             std::vector<backend::OutputValues>& outputs) {
  double change = 0;
  for (backend::OutputValues& output : outputs) {
    const auto found = means_.find(output.name);
    if (found == means_.end()) continue;
    Mean& mean = found->second;
    for (std::vector<double>* values : {&mean.sums, &mean.counts}) {
      values->resize(output.values.size());
      world.sum(*values);
    }
    for (std::size_t i = 0; i < output.values.size(); ++i) {
      const double value = mean.sums[i] / std::max(mean.counts[i], 1.0);
      change += output.loss_weight * (value - std::exchange(output.values[i], value));
    }
    mean.sums.clear();
    mean.counts.clear();
  }
  return change;
}

}  // namespace learner::engine
