#pragma once

#include "api/context.hpp"
#include "caffe/format/snapshot_files.hpp"
#include "engine/replica.hpp"
#include "learner/net.hpp"
#include "weights.pb.h"

namespace learner::api {

// A model on a device, as the nets that run it hold it.
struct LoadedModel {
  std::shared_ptr<Context::Implementation> context;
  std::shared_ptr<engine::Replica> replica;  // It keeps whatever owns the replica alive.
  wire::WeightsFile notes;                   // They are stored with saved weights.
  std::function<void(const Path&)> on_load = {};

  // Loads the layers that a file has. The caller makes it a call of the context.
  void load_weights(const Path& file, const JobFiles& files) const;
  void save_weights(const Path& file, caffe::SnapshotFormat format) const;
};

// Without `needs_all_weights`, layers that the weights lack start from their fillers.
LoadedModel load_model(const std::shared_ptr<Context::Implementation>& context,
                       const Path& prototxt, const NetOptions& options, bool needs_all_weights);

}  // namespace learner::api
