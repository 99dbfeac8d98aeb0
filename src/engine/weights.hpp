#pragma once

#include <vector>

#include "train/snapshot.hpp"

namespace learner {

// Layers, by where their values came from.
struct WeightsOrigins {
  struct File {
    Path name;
    std::vector<std::string> loaded = {};
    std::vector<std::string> unused = {};  // No net has them.
  };

  std::vector<File> files;
  std::vector<std::string> filled;
};

// Sets every parameter: from the last of `files` that has a layer of its layer's name, or else from
// its filler.
WeightsOrigins initialise_weights(Replica& replica, std::vector<Weights> files);

// The same for results, which a layer that keeps its filler would make chance.
void load_all_weights(Replica& replica, std::vector<Weights> files);

void log_finetuning(const WeightsOrigins& origins);

// The first net, as a .caffemodel holds it.
caffe::NetParameter net_with_weights(const Model& model, const StateCopy& state, bool has_diffs);

// Throws if the format cannot hold the model's snapshots.
void check_weights_fit_format(const Model& model, const SnapshotOptions& options);

}  // namespace learner
