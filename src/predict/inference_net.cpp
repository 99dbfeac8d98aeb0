#include "predict/inference_net.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "format/data_spec.hpp"
#include "layers/layer.hpp"

namespace learner {
namespace {

bool gives_input(const LayerSpec& layer) {
  return layer.param.type() == "Input" || data_spec(layer.param).has_value();
}

// By type, for the layers that compare class scores with labels: the layer that turns their scores
// into probabilities, if there is one.
const std::map<std::string, std::string>& class_judges() {
  static const std::map<std::string, std::string> judges{{"SoftmaxWithLoss", "Softmax"},
                                                         {"InfogainLoss", "Softmax"},
                                                         {"SigmoidCrossEntropyLoss", "Sigmoid"},
                                                         {"MultinomialLogisticLoss", ""},
                                                         {"HingeLoss", ""}};
  return judges;
}

// Cuts the net at its last loss, if it has one.
void choose_blob(InferenceNet& net) {
  std::vector<LayerSpec>& layers = net.spec.layers;
  const auto metric = std::find_if(layers.rbegin(), layers.rend(), [](const LayerSpec& layer) {
    return is_metric(layer) && !layer.param.bottom().empty();
  });
  if (metric != layers.rend() && metric->param.type() != "Perplexity") {
    net.blob = metric->param.bottom(0);
    return;
  }
  const auto loss = std::find_if(layers.rbegin(), layers.rend(), [](const LayerSpec& layer) {
    return layer.param.type().ends_with("Loss") && !layer.param.bottom().empty();
  });
  if (loss == layers.rend()) {
    while (layers.size() > 1 && layers.back().param.top().empty()) layers.pop_back();
    const caffe::LayerParameter& last = layers.back().param;
    if (last.top().empty()) layers.back().fail("", "it has no top");
    net.blob = last.type() == "Accuracy" && last.bottom_size() > 0 ? last.bottom(0) : last.top(0);
    net.has_scores = last.type() != "ArgMax" && last.type() != "HeatmapPeak";
    return;
  }
  LayerSpec last = *loss;
  layers.erase(loss.base() - 1, layers.end());
  net.blob = last.param.bottom(0);
  const auto judge = class_judges().find(last.param.type());
  net.has_scores = judge != class_judges().end();
  if (!net.has_scores || judge->second.empty()) return;
  last.param.set_type(judge->second);
  last.param.mutable_bottom()->DeleteSubrange(1, last.param.bottom_size() - 1);
  *last.param.mutable_top() = last.param.bottom();
  layers.push_back(std::move(last));
}

void check_has_blob(const NetSpec& net, const std::string& blob) {
  std::vector<std::string> tops;
  for (const LayerSpec& layer : net.layers)
    tops.insert(tops.end(), layer.param.top().begin(), layer.param.top().end());
  if (std::ranges::count(tops, blob) > 0) return;
  net.origin.fail("", "the net has no blob \"{}\" in phase TEST{}; `learner plan` lists its blobs",
                  blob, did_you_mean(blob, tops));
}

}  // namespace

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
  const auto input = std::ranges::find_if(net.layers, gives_input);
  if (input == net.layers.end() || input->param.top().empty())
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
