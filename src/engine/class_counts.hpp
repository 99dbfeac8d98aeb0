#pragma once

#include <map>

#include "data/sources/class_names.hpp"
#include "engine/evaluation.hpp"

namespace learner::engine {

// Counts the predicted class for each label: a confusion matrix.
class ClassCounter {
 public:
  using Counts = std::map<std::pair<Index, Index>, Index>;  // By label and prediction.

  // Makes `request` fetch the labels and the best classes of the net's last Accuracy, or else of
  // its last classifier loss.
  ClassCounter(const caffe::NetSpec& net, caffe::NetRequest& request);

  // Throws unless the number of names equals the net's number of classes.
  void check_names(const data::ClassNames& names, const caffe::NetGraph& net) const;

  void count(const PassResult& batch);

  // The sums over the ranks. All ranks must call it.
  Counts gather(distributed::World& world) const;

 private:
  std::size_t first_fetched_;  // The best classes; the labels follow.
  caffe::TopId scores_{};
  caffe::Classifier classifier_;
  Counts counts_;
};

// Some outputs are means over a number of labels that varies by batch: those of a layer with an
// ignore_label, and each class's accuracy. This computes them over all the labels of a test.
class CountedMeans {
 public:
  // Makes `request` fetch the labels of such layers.
  void fetch_labels(const caffe::NetSpec& net, caffe::NetRequest& request);

  void count(const PassResult& batch);

  // Replaces the means of the batches. All ranks call it.
  void correct(distributed::World& world, Scores& scores);

 private:
  struct Mean {
    std::size_t labels;  // An index into the fetched blobs.
    std::optional<int> ignored;
    bool is_by_class;
    std::vector<double> sums = {}, counts = {};
  };

  std::map<std::string, Mean> means_;  // By the names of their tops.
};

}  // namespace learner::engine
