#include "caffe/format/layer_type.hpp"

#include <fmt/format.h>

#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner {
namespace {

// By layer type.
const std::map<std::string, std::string>& refused_types() {
  static const std::string own = "it belongs to one project's Caffe";
  static const std::map<std::string, std::string> types{
      {"Python", "build it from other layers, or prepare its data as HDF5"},
      {"MemoryData", "use Input, or HDF5Data for data of your own"},
      {"WindowData", "cut the windows out, and use ImageData"},
      {"Filter", "shapes are fixed; give unwanted samples the loss's ignore_label"},
      {"VideoData", "store the clips as HDF5, and use HDF5Data"},
      {"ROIPooling", own},
      {"ScaleTanH", own},
      {"PairwiseLoss", own}};
  return types;
}

}  // namespace

void refuse_unsupported(const std::vector<caffe::LayerParameter>& layers,
                        const std::string& where) {
  // The layers that need each thing, by that thing and the advice.
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> needs;
  for (const caffe::LayerParameter& layer : layers) {
    const auto note = [&](const std::string& what, const std::string& advice) {
      needs[{what, advice}].push_back(fmt::format("\"{}\"", printable(layer.name())));
    };
    if (const auto found = refused_types().find(layer.type()); found != refused_types().end())
      note("the type " + found->first, found->second);
    if (layer.image_data_param().label_dim() != 1)
      note("label_dim", "use HDF5Data for several labels");
  }
  if (needs.empty()) return;
  std::string list;
  for (const auto& [need, names] : needs)
    list += fmt::format("\n  {} in {}: {}", need.first, join_first(names, ", "), need.second);
  fail("{}: the net needs what is not supported:{}", where, list);
}

}  // namespace learner
