// Whether a batch can be divided into micro-batches, whose gradients are accumulated.

#include <algorithm>
#include <set>

#include "caffe/layers/net_graph.hpp"

namespace learner::caffe {
namespace {

class CouplingFinder {
 public:
  explicit CouplingFinder(const NetGraph& net) : net_(net) {
    for (const compiler::Node& node : net.graph.nodes) {
      if (std::ranges::count(node.inputs, net.graph.pass_values) > 0)
        drawing_.insert(node.label.layer);
    }
  }

  // Layers are checked in order. The text follows the layer's name.
  const char* complaint_about(std::size_t index) {
    const NetGraph::Layer& layer = net_.layers[index];
    const caffe::LayerParameter& param = layer.spec.param;
    if (!layer.runs) return nullptr;
    const auto is_mean = [&](const std::string& name) { return means_.contains(name); };
    if (layer.spec.role() != Role::sink && std::ranges::any_of(param.bottom(), is_mean))
      return "reads a mean over the batch";
    if (layer.samples == NetGraph::SampleUse::fixed) return "hard-codes the batch size";
    if (layer.samples >= NetGraph::SampleUse::coupled) return kCouples;
    for (int i = 0; i < param.top_size(); ++i) {
      const compiler::Tensor& top = net_.graph[net_.top({index, i})->tensor];
      if (top.samples == compiler::Samples{}) {
        if (drawing_.contains(param.name()))
          return "may draw different random values for each micro-batch";
      } else if (layer.samples == NetGraph::SampleUse::averaged && i == 0) {
        means_.insert(param.top(i));
      } else if (!top.samples.are_outermost() || top.sample_axis() != 0) {
        return kCouples;
      } else if (i < param.loss_weight_size() && param.loss_weight(i) != 0) {
        return "adds a value for each sample to the loss";
      }
    }
    return nullptr;
  }

 private:
  static constexpr const char* kCouples = "combines different samples";

  const NetGraph& net_;
  std::set<std::string> drawing_;  // Layers with random numbers.
  std::set<std::string> means_;    // Blobs.
};

}  // namespace

std::optional<std::string> find_coupling(const NetGraph& net) {
  if (net.settings.debug_info()) return "debug_info needs whole batches";
  CouplingFinder finder(net);
  for (std::size_t i = 0; i < net.layers.size(); ++i) {
    if (const char* complaint = finder.complaint_about(i))
      return fmt::format("layer \"{}\" {}", net.layers[i].spec.param.name(), complaint);
  }
  if (std::ranges::any_of(net.layers, &NetGraph::Layer::recordings))
    return "HDF5Output writes whole batches";
  for (const Graph::Output& output : net.graph.outputs) {
    if (output.is_recorded || net.graph[output.tensor].samples.are_apart())
      return fmt::format("the output \"{}\" has values for each sample", output.name);
  }
  return std::nullopt;
}

}  // namespace learner::caffe
