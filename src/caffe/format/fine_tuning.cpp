// The solver's fields that set the learning rates of whole parts of the net.

#include <algorithm>
#include <cmath>
#include <set>

#include "base/text.hpp"
#include "caffe/format/solver_spec.hpp"

namespace learner::caffe {
namespace {

// For each layer, whether at most one computed blob leads from the layers before it to the rest.
std::vector<bool> find_bottlenecks(const NetSpec& net) {
  std::set<std::string> read_data;
  for (const LayerSpec& layer : net.layers) {
    if (layer.role() == Role::source || layer.role() == Role::input)
      read_data.insert(layer.param.top().begin(), layer.param.top().end());
  }
  std::vector<bool> is_narrow(net.layers.size());
  std::set<std::string> needed;
  for (std::size_t i = net.layers.size(); i-- > 0;) {
    for (const std::string& top : net.layers[i].param.top()) needed.erase(top);
    for (const std::string& bottom : net.layers[i].param.bottom()) {
      if (!read_data.contains(bottom)) needed.insert(bottom);
    }
    is_narrow[i] = needed.size() <= 1;
  }
  return is_narrow;
}

// The first layer of each block but the first.
std::vector<std::size_t> block_starts(const NetSpec& net) {
  const std::vector<bool> is_narrow = find_bottlenecks(net);
  std::vector<std::size_t> starts;
  std::optional<std::size_t> last_matrix;
  std::size_t last_narrow = 0;
  for (std::size_t i = 0; i < net.layers.size(); ++i) {
    if (is_narrow[i]) last_narrow = i;
    if (!net.layers[i].type().has_matrix) continue;
    if (last_matrix && last_narrow > *last_matrix) starts.push_back(last_narrow);
    last_matrix = i;
  }
  return starts;
}

}  // namespace

std::size_t last_layer_named(const NetSpec& net, const std::string& name) {
  std::vector<std::string> names;
  for (std::size_t i = net.layers.size(); i-- > 0;) {
    const std::string& own = names.emplace_back(net.layers[i].param.name());
    if (own == name || own.starts_with(name + '.') || own.starts_with(name + '/')) return i;
  }
  fail("the training net has no layer \"{}\"{}", printable(name), did_you_mean(name, names));
}

void set_rate_factors(const SolverSpec& solver, NetSpec& net) {
  const auto& [param, origin] = solver;
  if (param.layer_decay() != 1) {
    // Only a frozen layer may have a factor of 0.
    constexpr float kLeast = 1e-20F;
    const std::vector<std::size_t> starts = block_starts(net);
    for (std::size_t i = 0; i < net.layers.size(); ++i) {
      const auto later = static_cast<float>(starts.end() - std::ranges::upper_bound(starts, i));
      net.layers[i].rate_factor = std::max(std::pow(param.layer_decay(), later), kLeast);
    }
  }
  if (param.freeze_until().empty()) return;
  const std::size_t last = with_context(origin.where("freeze_until"), [&] {
    return last_layer_named(net, solver.param.freeze_until());
  });
  for (std::size_t i = 0; i <= last; ++i) net.layers[i].rate_factor = 0;
}

}  // namespace learner::caffe
