#pragma once

#include <map>

#include "format/net_spec.hpp"
#include "train/tester.hpp"

namespace learner {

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
