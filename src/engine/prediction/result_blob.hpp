#pragma once

#include <string>

#include "caffe/layers/net_graph.hpp"

namespace learner::engine {

// The blob that `predict` and `export` give for a net's images.
struct ResultBlob {
  // Runs only the layers that lead from the images to the blob, and fetches it.
  caffe::NetRequest request() const {
    return {.layers = layers, .fetched = {fetch}, .has_outputs = false};
  }

  std::string name;
  caffe::Fetch fetch;       // Turns a classifier loss's scores into probabilities.
  bool has_scores = false;  // The blob, if it has the shape for it, holds a score for each class.
  bool has_boxes = false;
  std::size_t input = 0;  // The source or Input layer whose first top is the images.
  std::vector<bool> layers = {};
};

// Without a `blob`, the result is what the position metrics read, or else what the losses read, or
// else the only output. It throws if that is not one blob, or if it needs more than the images.
ResultBlob find_result_blob(const caffe::NetSpec& net, const std::string& blob);

}  // namespace learner::engine
