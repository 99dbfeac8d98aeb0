#include "train/counted_means.hpp"

#include <algorithm>
#include <cmath>

#include "layers/normalisation.hpp"

namespace learner {
namespace {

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
