#pragma once

#include <functional>
#include <string>
#include <vector>

#include "caffe/format/net_spec.hpp"
#include "caffe/format/snapshot_files.hpp"
#include "distributed/comm/world.hpp"
#include "engine/model.hpp"
#include "engine/prediction/image_preparation.hpp"
#include "engine/prediction/images.hpp"
#include "engine/prediction/tables.hpp"

namespace learner::engine {

struct PredictOptions {
  std::vector<caffe::Weights> weights;
  GivenPreprocessing preprocessing = {};
  std::optional<data::ClassNames> classes = {};
  std::string blob = {};
  std::optional<int> top_k = {};
  std::optional<int> batch = {};
  MemoryOptions memory = {};
  BoxOptions boxes = {};
};

// The ranks share the images. Rank 0 calls `write` with the CSV, in pieces and in order.
void predict_images(distributed::World& world, backend::Device& device, const caffe::NetSpec& net,
                    const ImageSet& set, PredictOptions options,
                    const std::function<void(const std::string&)>& write);

struct FeatureOptions {
  std::vector<caffe::Weights> weights;
  std::vector<std::string> blobs;
  std::vector<std::string> databases;  // One for each blob.
  Index batches;
  bool writes_leveldb = false;
  MemoryOptions memory = {};
};

// Writes each sample's values of each blob as a Datum of floats. The ranks share the batches, and
// rank 0 writes.
void extract_features(distributed::World& world, backend::Device& device,
                      const caffe::NetSpec& spec, FeatureOptions options);

}  // namespace learner::engine
