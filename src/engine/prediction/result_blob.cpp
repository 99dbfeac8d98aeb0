#include "engine/prediction/result_blob.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "caffe/format/net_spec.hpp"
#include "caffe/layers/layer.hpp"

namespace learner {
namespace {

bool gives_input(const LayerSpec& layer) {
  return layer.param.type() == "Input" || data_spec(layer.param).has_value();
}

// By type, for the layers that compare class scores with labels: the layer that turns their scores
// into probabilities, if there is one.
const std::map<std::string, std::string>& classifier_losses() {
  static const std::map<std::string, std::string> classifiers{
      {"SoftmaxWithLoss", "Softmax"},
      {"InfogainLoss", "Softmax"},
      {"SigmoidCrossEntropyLoss", "Sigmoid"},
      {"MultinomialLogisticLoss", ""},
      {"HingeLoss", ""}};
  return classifiers;
}

[[noreturn]] void refuse_choice(const NetSpec& net, const std::set<std::string>& blobs) {
  net.origin.fail("", "the net has several results ({}); choose one with --blob",
                  printable(join_first({blobs.begin(), blobs.end()}, ", ")));
}

// Of several losses against one target, such as GoogLeNet's, the others only help the heaviest.
// CenterLoss only shapes the features.
std::vector<LayerSpec>::iterator main_loss(NetSpec& net) {
  std::vector<std::vector<LayerSpec>::iterator> losses;
  for (auto layer = net.layers.begin(); layer != net.layers.end(); ++layer) {
    const std::string& type = layer->param.type();
    if (type.ends_with("Loss") && type != "CenterLoss" && !layer->param.bottom().empty())
      losses.push_back(layer);
  }
  if (losses.empty()) return net.layers.end();
  const auto weight_of = [](auto loss) {
    return loss->param.loss_weight().empty() ? 1 : loss->param.loss_weight(0);
  };
  const auto target_of = [](auto loss) { return *loss->param.bottom().rbegin(); };
  const auto main = std::ranges::max(losses, {}, weight_of);
  std::set<std::string> rivals;
  for (const auto loss : losses) {
    const bool helps = weight_of(loss) < weight_of(main) && target_of(loss) == target_of(main);
    if (!helps) rivals.insert(loss->param.bottom(0));
  }
  if (rivals.size() > 1) refuse_choice(net, rivals);
  return main;
}

// What an Accuracy layer judges counts in place of its top.
void choose_output(InferenceNet& net) {
  std::map<std::string, const LayerSpec*> unread;
  std::set<std::string> scored;
  for (const LayerSpec& layer : net.spec.layers) {
    for (const std::string& bottom : layer.param.bottom()) unread.erase(bottom);
    const bool is_accuracy = layer.param.type() == "Accuracy" && !layer.param.bottom().empty();
    if (is_accuracy) scored.insert(layer.param.bottom(0));
    if (is_accuracy || is_metric(layer) || (gives_input(layer) && net.spec.layers.size() > 1))
      continue;
    for (const std::string& top : layer.param.top()) unread[top] = &layer;
  }
  // A layer's further tops go with its first.
  std::set<std::string> outputs;
  for (const auto& [top, layer] : unread) {
    if (top == layer->param.top(0) || layer->param.type() == "Slice" ||
        !unread.contains(layer->param.top(0)))
      outputs.insert(top);
  }
  if (!scored.empty() && (outputs.size() != 1 || scored.size() > 1)) outputs = scored;
  if (outputs.empty()) net.spec.origin.fail("", "the net has no output; choose a --blob");
  if (outputs.size() > 1) refuse_choice(net.spec, outputs);
  net.blob = *outputs.begin();
  const std::string type = unread.contains(net.blob) ? unread[net.blob]->param.type() : "";
  net.has_scores = type != "ArgMax" && type != "HeatmapPeak";
}

// Cuts the net at its loss, if it has one.
void choose_blob(InferenceNet& net) {
  std::vector<LayerSpec>& layers = net.spec.layers;
  std::set<std::string> measured;
  for (const LayerSpec& layer : layers) {
    if (is_metric(layer) && layer.param.type() != "Perplexity" && !layer.param.bottom().empty())
      measured.insert(layer.param.bottom(0));
  }
  for (const LayerSpec& layer : layers) {
    if (!measured.empty() && classifier_losses().contains(layer.param.type()) &&
        !layer.param.bottom().empty())
      measured.insert(layer.param.bottom(0));
  }
  if (measured.size() > 1) refuse_choice(net.spec, measured);
  if (!measured.empty()) {
    net.blob = *measured.begin();
    return;
  }
  const auto loss = main_loss(net.spec);
  if (loss == layers.end()) return choose_output(net);
  LayerSpec last = *loss;
  layers.erase(loss, layers.end());
  net.blob = last.param.bottom(0);
  const auto classifier = classifier_losses().find(last.param.type());
  net.has_scores = classifier != classifier_losses().end();
  if (!net.has_scores || classifier->second.empty()) return;
  last.param.set_type(classifier->second);
  last.param.mutable_bottom()->DeleteSubrange(1, last.param.bottom_size() - 1);
  *last.param.mutable_top() = last.param.bottom();
  layers.push_back(std::move(last));
}

// The first whose first top the blob needs. Targets may be images too, and come before it.
std::vector<LayerSpec>::const_iterator find_input(const NetSpec& net, const std::string& blob) {
  auto input = std::ranges::find_if(net.layers, gives_input);
  std::set<std::string> needed{blob};
  for (auto layer = net.layers.end(); layer != net.layers.begin();) {
    const caffe::LayerParameter& param = (--layer)->param;
    if (std::ranges::none_of(param.top(),
                             [&](const std::string& top) { return needed.contains(top); }))
      continue;
    if (gives_input(*layer) && needed.contains(param.top(0))) input = layer;
    needed.insert(param.bottom().begin(), param.bottom().end());
  }
  return input;
}

}  // namespace

void check_has_blob(const NetSpec& net, const std::string& blob) {
  std::vector<std::string> tops;
  for (const LayerSpec& layer : net.layers)
    tops.insert(tops.end(), layer.param.top().begin(), layer.param.top().end());
  if (std::ranges::count(tops, blob) > 0) return;
  net.origin.fail("", "the net has no blob \"{}\" in phase TEST{}; `learner plan` lists its blobs",
                  blob, did_you_mean(blob, tops));
}

InferenceNet inference_net(const NetSpec& net, const std::string& blob) {
  for (const LayerSpec& layer : net.layers) {
    if (layer.param.type() != "TextData" && layer.param.type() != "CSVData") continue;
    layer.fail("",
               "it reads no images; `test` with an HDF5Output layer writes a net's results, and "
               "`export` takes a net with an Input layer in its place");
  }
  InferenceNet cut{net, blob, false};
  if (blob.empty()) choose_blob(cut);
  std::erase_if(cut.spec.layers, is_metric);
  check_has_blob(cut.spec, cut.blob);
  const NetSpec whole = cut.spec;
  const auto input = find_input(whole, cut.blob);
  if (input == whole.layers.end() || input->param.top().empty())
    net.origin.fail("", "the net has no Input or data layer in phase TEST for the images to enter");
  const std::string& images = input->param.top(0);

  std::set<std::string> needed{cut.blob};
  std::vector<LayerSpec> kept;
  for (auto layer = cut.spec.layers.rbegin(); layer != cut.spec.layers.rend(); ++layer) {
    bool is_needed = false;
    for (const std::string& top : layer->param.top()) {
      if (needed.erase(top) == 0) continue;
      if (gives_input(*layer) && top != images) {
        layer->fail("top", "\"{}\" needs its top \"{}\", which images do not give; choose a --blob",
                    cut.blob, top);
      }
      is_needed = true;
    }
    if (!is_needed || gives_input(*layer)) continue;
    needed.insert(layer->param.bottom().begin(), layer->param.bottom().end());
    layer->param.clear_loss_weight();
    layer->param.clear_propagate_down();
    kept.push_back(*layer);
  }
  caffe::LayerParameter& first = kept.emplace_back(*input).param;
  first.mutable_top()->DeleteSubrange(1, first.top_size() - 1);
  first.clear_loss_weight();
  cut.spec.layers.assign(kept.rbegin(), kept.rend());
  cut.spec.settings.clear_debug_info();
  cut.has_boxes = blob.empty() && cut.spec.layers.back().param.type() == "DetectionOutput";
  return cut;
}

}  // namespace learner
