#include "train/class_counter.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

namespace learner {
namespace {

std::vector<LayerSpec>::iterator find_judge(NetSpec& net) {
  for (const char* type :
       {"Accuracy", "SoftmaxWithLoss", "MultinomialLogisticLoss", "InfogainLoss", "HingeLoss"}) {
    for (auto layer = net.layers.end(); layer != net.layers.begin();) {
      --layer;
      if (layer->param.type() == type && layer->param.bottom_size() >= 2) return layer;
    }
  }
  net.origin.fail("", "the net has no Accuracy layer and no loss over classes to count them by");
}

int class_axis(const caffe::LayerParameter& judge) {
  if (judge.type() == "Accuracy") return judge.accuracy_param().axis();
  if (judge.type() == "InfogainLoss") return judge.infogain_loss_param().axis();
  return judge.softmax_param().axis();
}

}  // namespace

ClassCounter::ClassCounter(NetSpec& net) {
  const auto judge = find_judge(net);
  const caffe::LayerParameter& param = judge->param;
  predictions_ = "predictions of " + param.name();
  labels_ = "labels of " + param.name();
  scores_ = param.bottom(0);
  axis_ = class_axis(param);
  if (param.accuracy_param().has_ignore_label()) ignored_ = param.accuracy_param().ignore_label();
  if (param.loss_param().has_ignore_label()) ignored_ = param.loss_param().ignore_label();
  std::vector readers{bottom_reader(*judge, 0, "ArgMax", predictions_),
                      bottom_reader(*judge, 1, "Split", labels_)};
  readers.front().param.mutable_argmax_param()->set_axis(axis_);
  net.layers.insert(judge, readers.begin(), readers.end());
}

void ClassCounter::check_names(const ClassNames& names, const Net& net) const {
  const Shape& shape =
      std::ranges::find(net.tops.rbegin(), net.tops.rend(), scores_, &Net::Top::name)->shape;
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

}  // namespace learner
