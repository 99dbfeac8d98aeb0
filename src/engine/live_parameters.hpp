#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/runtime/state.hpp"
#include "caffe/layers/live_blob.hpp"

namespace learner::engine {

// The parameters of a State as blobs on the host, for scripts and host layers. A blob follows the
// device whenever it is looked at, and the device follows the blobs at each `push`.
class LiveParameters : Immovable {
 public:
  explicit LiveParameters(backend::State& state) : state_(state) {}
  ~LiveParameters();

  // Its gradient is the caller's business.
  const std::shared_ptr<caffe::LiveBlob>& blob(compiler::ParameterId id);
  // Makes a host layer's own blob follow the parameter.
  void attach(compiler::ParameterId id, const std::shared_ptr<caffe::LiveBlob>& blob);
  // From now on, the parameter has the values of the other's, whichever of the two is changed.
  void share(compiler::ParameterId id, LiveParameters& other, compiler::ParameterId others);

  // Writes the blobs that have been edited. Call it before the weights are used or changed.
  void push();
  void push(compiler::ParameterId id);
  // Call it after the weights have changed, because nothing tells when a view is looked at.
  void update_views();

 private:
  class Mirror;

  backend::State& state_;
  std::map<compiler::ParameterId, std::shared_ptr<caffe::LiveBlob>> blobs_;
  std::multimap<compiler::ParameterId, std::shared_ptr<Mirror>> mirrors_;
};

}  // namespace learner::engine
