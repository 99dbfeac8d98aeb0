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
std::size_t find_classifier(const caffe::NetSpec& net) {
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
  if (best) return *best;
  net.origin.fail("",
                  "the net has no Accuracy layer and no classification loss, so there are no "
                  "results per class");
}

}  // namespace

ClassCounter::ClassCounter(const caffe::NetSpec& net, caffe::NetRequest& request)
    : first_fetched_(request.fetched.size()) {
  const std::size_t layer = find_classifier(net);
  classifier_ = net.layers[layer].classifier().value();
  scores_ = caffe::top_behind(net, layer, 0);
  request.fetched.push_back({scores_, caffe::Fetch::Kind::argmax, classifier_.axis});
  request.fetched.push_back({caffe::top_behind(net, layer, 1)});
}

void ClassCounter::check_names(const data::ClassNames& names, const caffe::NetGraph& net) const {
  const caffe::NetGraph::Top& scores = *net.top(scores_);
  names.check_count(scores.shape[canonical_axis(scores.shape, classifier_.axis)], scores.name);
}

void ClassCounter::count(const PassResult& batch) {
  const std::vector<float>& predictions = batch.fetched[first_fetched_].values;
  const std::vector<float>& labels = batch.fetched[first_fetched_ + 1].values;
  for (std::size_t i = 0; i < std::min(labels.size(), predictions.size()); ++i) {
    const auto label = std::lround(labels[i]);
    if (label != classifier_.ignored_label) ++counts_[{label, static_cast<Index>(predictions[i])}];
  }
}

ClassCounter::Counts ClassCounter::gather(distributed::World& world) const {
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

void CountedMeans::correct(distributed::World& world, Scores& scores) {
  for (backend::OutputValues& output : scores.outputs) {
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
}

}  // namespace learner::engine
