#include "train/testing.hpp"

#include <fmt/ranges.h>

#include "base/text.hpp"

namespace learner {
namespace {

bool is_accuracy(const NetGraph& net, const std::string& top) {
  bool is = false;
  for (const NetGraph::Top& other : net.tops) {
    if (other.name == top) is = net.layers[other.layer].spec.param.type() == "Accuracy";
  }
  return is;
}

}  // namespace

std::optional<BestOutput> find_best_output(const SolverSpec& solver, const Model& model) {
  const auto& [param, origin] = solver;
  const std::string& name = param.snapshot_best();
  if (name.empty()) return std::nullopt;
  if (model.nets.size() == 1 || param.test_interval() == 0)
    origin.fail("snapshot_best", "snapshot_best needs tests; set test_iter and test_interval");
  std::vector<std::string> names;
  for (std::size_t net = 1; net < model.nets.size(); ++net) {
    if (param.test_iter(static_cast<int>(net) - 1) == 0) continue;
    const std::vector<ResultLayout::Output>& outputs = model.nets[net].program.result.outputs;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].count != 1) continue;
      if (outputs[i].name == name)
        return BestOutput{net - 1, i, is_accuracy(model.nets[net].net, name)};
      names.push_back(outputs[i].name);
    }
    std::size_t next = outputs.size();  // A test gives its metrics after the others.
    for (const NetGraph::Layer& layer : model.nets[net].net.layers) {
      for (int i = 0; layer.metric && i < layer.spec.param.top_size(); ++i, ++next) {
        names.push_back(layer.spec.param.top(i));
        if (names.back() == name) return BestOutput{net - 1, next, i >= layer.metric->errors};
      }
    }
  }
  origin.fail("snapshot_best",
              "snapshot_best is \"{}\", but the test outputs with one value are: {}", name,
              join_first(names, ", "));
}

}  // namespace learner
