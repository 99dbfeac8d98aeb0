#include "layers/coupling.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

namespace learner {
namespace {

// What a blob holds. A layer has the last of these that any of its bottoms has.
enum class Content { without_samples, by_sample, mean };

class CouplingFinder {
 public:
  CouplingFinder(const Net& whole, const Net& slice) : whole_(whole), slice_(slice) {
    for (const Node& node : whole.graph.nodes) {
      if (std::ranges::count(node.inputs, whole.graph.pass_values) > 0)
        drawing_.insert(node.label.layer);
    }
  }

  // Layers are checked in order. The text follows the layer's name.
  const char* complaint_about(std::size_t index) {
    const Net::Layer& layer = whole_.layers[index];
    const caffe::LayerParameter& param = layer.spec.param;
    Content given = Content::without_samples;
    for (const std::string& bottom : param.bottom()) given = std::max(given, contents_[bottom]);
    if (layer.samples == Net::Samples::unread) given = Content::without_samples;
    if (given == Content::mean && param.type() != "Silence") return "reads a mean over the batch";
    const bool has_samples = given == Content::by_sample;
    if (layer.samples >= Net::Samples::coupled) return kCouples;

    for (int i = 0; i < param.top_size(); ++i, ++top_) {
      const Shape& shape = whole_.tops[top_].shape;
      const bool is_mean = has_samples && layer.samples == Net::Samples::averaged && i == 0;
      Content& content = contents_[param.top(i)];
      if (is_sliced(shape, slice_.tops[top_].shape)) {
        if (i < param.loss_weight_size() && param.loss_weight(i) != 0)
          return "adds its samples to the loss";
        content = Content::by_sample;
      } else if (shape != slice_.tops[top_].shape || has_samples != is_mean) {
        return kCouples;
      } else if (!is_mean && drawing_.contains(param.name())) {
        return "may draw other values for each slice";
      } else {
        content = is_mean ? Content::mean : Content::without_samples;
      }
    }
    return nullptr;
  }

 private:
  static constexpr const char* kCouples = "couples its samples";

  bool is_sliced(const Shape& whole, Shape slice) const {
    if (!slice.empty()) slice[0] *= whole_.graph.batch / slice_.graph.batch;
    return !slice.empty() && slice == whole;
  }

  const Net& whole_;
  const Net& slice_;
  std::set<std::string> drawing_;
  std::map<std::string, Content> contents_;
  std::size_t top_ = 0;
};

}  // namespace

std::optional<std::string> find_coupling(const Net& whole, const Net& slice) {
  if (whole.settings.debug_info()) return "debug_info describes whole batches";
  CouplingFinder finder(whole, slice);
  for (std::size_t i = 0; i < whole.layers.size(); ++i) {
    if (const char* complaint = finder.complaint_about(i))
      return fmt::format("layer \"{}\" {}", whole.layers[i].spec.param.name(), complaint);
  }
  for (std::size_t i = 0; i < whole.graph.outputs.size(); ++i) {
    const Graph::Output& output = whole.graph.outputs[i];
    if (output.is_recorded) return "HDF5Output writes whole batches";
    if (whole.graph[output.tensor].shape != slice.graph[slice.graph.outputs[i].tensor].shape)
      return fmt::format("the output \"{}\" has values for each sample", output.name);
  }
  return std::nullopt;
}

}  // namespace learner
