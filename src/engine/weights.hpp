#pragma once

#include <vector>

#include "caffe/format/snapshot_files.hpp"
#include "engine/replica.hpp"

namespace learner::engine {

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
WeightsOrigins initialise_weights(Replica& replica, std::vector<caffe::Weights> files);

// Sets only the layers that the file has.
void load_weights(Replica& replica, caffe::Weights file);

// Like initialise_weights, but throws if the files lack a layer, because the results would be
// random.
void load_all_weights(Replica& replica, std::vector<caffe::Weights> files);

void log_finetuning(const WeightsOrigins& origins);

// The first net, as a .caffemodel holds it: with the average of its weights, if one is kept.
caffe::NetParameter net_with_weights(const Model& model, const backend::StateCopy& state,
                                     bool has_diffs);

}  // namespace learner::engine
