#pragma once

#include <map>

#include "comm/world.hpp"
#include "data/class_names.hpp"
#include "format/net_spec.hpp"
#include "layers/net.hpp"
#include "runtime/report.hpp"

namespace learner {

// Counts which class a net takes each label for.
class ClassCounter {
 public:
  using Counts = std::map<std::pair<Index, Index>, Index>;  // By label and prediction.

  // Adds two outputs to the net, from the bottoms of its last Accuracy or else of its last loss
  // over classes.
  explicit ClassCounter(NetSpec& net);

  // Throws unless they are as many as the net's classes.
  void check_names(const ClassNames& names, const Net& net) const;

  void count(const std::vector<OutputValues>& batch);
  void remove_own(std::vector<OutputValues>& outputs) const;
  // The sums over the ranks, which all call it.
  Counts gather(World& world) const;

 private:
  std::string predictions_, labels_;  // The outputs' names.
  std::string scores_;
  int axis_;
  std::optional<Index> ignored_;
  Counts counts_;
};

}  // namespace learner
