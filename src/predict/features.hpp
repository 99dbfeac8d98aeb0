#pragma once

#include <string>
#include <vector>

#include "format/net_spec.hpp"
#include "format/weights_file.hpp"
#include "train/budget.hpp"

namespace learner {

struct FeatureOptions {
  std::vector<Weights> weights;
  std::vector<std::string> blobs;
  std::vector<std::string> databases;  // One for each blob.
  Index batches;
  bool writes_leveldb = false;
  MemoryWish memory = {};
};

// Writes each sample's values of each blob as a Datum of floats. The ranks share the batches, and
// rank 0 writes.
void extract_features(World& world, Device& device, NetSpec net, FeatureOptions options);

}  // namespace learner
