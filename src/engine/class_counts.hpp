#pragma once

#include <map>

#include "backend/runtime/step_result.hpp"
#include "caffe/format/net_spec.hpp"
#include "caffe/layers/net_graph.hpp"
#include "data/sources/class_names.hpp"
#include "distributed/comm/world.hpp"
#include "engine/evaluation.hpp"

namespace learner {

// Counts which class a net takes each label for.
class ClassCounter {
 public:
  using Counts = std::map<std::pair<Index, Index>, Index>;  // By label and prediction.

  // Adds two outputs to the net, from the bottoms of its last Accuracy or else of its last loss
  // over classes.
  explicit ClassCounter(NetSpec& net);

  // Throws unless they are as many as the net's classes.
  void check_names(const ClassNames& names, const NetGraph& net) const;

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

// Some outputs are means over a number of labels that varies by batch: those of a layer with an
// ignore_label, and each class's accuracy. This takes them over all the labels of a test.
class CountedMeans {
 public:
  // Adds layers that make such layers' labels outputs of the net.
  void add_readers(NetSpec& net);

  void count(const std::vector<OutputValues>& batch);

  // Replaces the means of the batches, and removes the added outputs. All ranks call it.
  void correct(World& world, Scores& scores);

 private:
  struct Mean {
    std::string labels;  // The name of their output.
    std::optional<int> ignored;
    bool is_by_class;
    std::vector<double> sums = {}, counts = {};
  };

  std::map<std::string, Mean> means_;  // By the names of their tops.
};

}  // namespace learner
