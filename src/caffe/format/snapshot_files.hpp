#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "caffe/format/blobs.hpp"
#include "weights.pb.h"

namespace learner::caffe {

using SnapshotFormat = caffe::SolverParameter::SnapshotFormat;

struct LayerBlobs {
  std::string name;
  std::vector<Blob> blobs;
  // Caffe's HDF5 files store a shared blob only in the first layer that uses it. In other layers it
  // has no values, or is missing from the end of the list.
  bool omits_shared = false;
};

// A .caffemodel, or a .caffemodel.h5.
struct Weights {
  Path file;
  std::vector<LayerBlobs> layers = {};  // Only the layers that have blobs.
  std::optional<wire::Preprocessing> preprocessing = {};
  std::optional<wire::Score> score = {};
  std::vector<wire::Vocabulary> vocabularies = {};
  bool is_in_order = true;  // False for an HDF5 file, which sorts its layers by name.
};

Weights parse_weights(const std::string& bytes, const Path& file);
std::vector<Weights> read_weights(const std::vector<Path>& files, const JobFiles& job);

// The last file takes precedence, as it does for the weights.
std::optional<wire::Preprocessing> stored_preprocessing(const std::vector<Weights>& files);

// `net` has blobs in its layers, and `extra` has no layers. Only the binary format keeps a score.
std::string weights_bytes(const caffe::NetParameter& net, wire::WeightsFile extra,
                          SnapshotFormat format);

// The file is valid, but was written by a later release.
class NewerFormatError : public Error {
 public:
  using Error::Error;
};

// A .solverstate, or a .solverstate.h5.
struct StoredState {
  int iteration = 0;
  int rate_step = 0;
  std::string model = {};
  std::vector<Blob> history = {};
  std::optional<wire::RunPosition> position = {};  // Caffe's own files have none.
};

// Throws if it is damaged, as far as its checksums and counts show.
StoredState parse_solver_state(const std::string& bytes, const Path& file);

// Adds the position's version, and the checksums of itself and of `state`.
std::string solver_state_bytes(const caffe::SolverState& state, wire::RunPosition position,
                               SnapshotFormat format);

}  // namespace learner::caffe
