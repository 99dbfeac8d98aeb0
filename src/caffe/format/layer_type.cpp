#include "caffe/format/layer_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "caffe/format/origin.hpp"

namespace learner::caffe {
namespace {

struct Registry {
  std::map<std::string, LayerType> types;
  std::map<std::string, std::string> aliases;
};

// Registrations run before `main`, in no fixed order.
Registry& registry() {
  static Registry all;
  return all;
}

// Whether `typed` is a typo of `known`: it differs in case or, in a long name, by one inner letter
// that is wrong, missing, extra or swapped.
bool is_slip_for(const std::string& typed, const std::string& known) {
  constexpr std::size_t kLeastLetters = 6;
  const std::string a = to_lower(typed);
  const std::string b = to_lower(known);
  if (a == b) return true;
  const std::size_t head = std::ranges::mismatch(a, b).in1 - a.begin();
  if (std::min(a.size(), b.size()) < kLeastLetters || head == 0 || head == b.size()) return false;
  const auto rest = [&](const std::string& text, std::size_t skipped) {
    return text.substr(std::min(head + skipped, text.size()));
  };
  const bool is_swapped = rest(a, 2) == rest(b, 2) && std::ranges::is_permutation(a, b);
  return is_swapped || rest(a, 1) == rest(b, 1) || rest(a, 0) == rest(b, 1) ||
         rest(a, 1) == rest(b, 0);
}

// By layer type.
const std::map<std::string, std::string>& refused_types() {
  static const std::string own = "it is specific to one project's fork of Caffe";
  static const std::map<std::string, std::string> types{
      {"WindowData", "crop the windows to image files, and use ImageData"},
      {"Filter", "shapes cannot depend on the data; give unwanted samples the loss's ignore_label"},
      {"VideoData", "store the clips as HDF5, and use HDF5Data"},
      {"ScaleTanH", own},
      {"PairwiseLoss", own}};
  return types;
}

}  // namespace

RegisterLayer::RegisterLayer(LayerType type) {
  if (type.alias) registry().aliases[type.alias->name] = type.name;
  std::string name = type.name;
  registry().types.emplace(std::move(name), std::move(type));
}

const LayerType& layer_type(const std::string& name) {
  static const LayerType unknown;
  const auto& [types, aliases] = registry();
  const auto alias = aliases.find(name);
  const auto found = types.find(alias == aliases.end() ? name : alias->second);
  return found == types.end() ? unknown : found->second;
}

const LayerType& known_layer_type(const std::string& name) {
  if (const LayerType& type = layer_type(name); type.emit != nullptr) return type;
  const std::vector<std::string> known = layer_type_names();
  // Forks' layers have names close to Caffe's, so only a one-letter typo counts as a misspelling.
  for (const std::string& other : known) {
    if (is_slip_for(name, other))
      fail_in("type", "unknown layer type \"{}\"; did you mean \"{}\"?", name, other);
  }
  fail_in("type", "the layer type \"{}\" is unknown or not supported; the supported types are {}",
          name, fmt::join(known, ", "));
}

std::vector<std::string> layer_type_names() {
  std::vector<std::string> names;
  for (const auto& entry : registry().types) names.push_back(entry.first);
  return names;
}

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
  fail("{}: the net uses features that are not supported:{}", where, list);
}

}  // namespace learner::caffe
