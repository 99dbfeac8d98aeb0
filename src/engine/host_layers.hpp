#pragma once

#include <exception>
#include <set>

#include "caffe/layers/host_layer.hpp"
#include "engine/runner.hpp"

namespace learner::engine {

// Calls the host layers of one net, each once in a pass.
//
// A plan needs all shapes before it starts, but a host layer gives those of its tops only when it
// runs. So a layer runs before the plan if its bottoms are on the host, as a data layer's are. Any
// other runs within a plan that expects the shapes of the last pass. If they have changed, the plan
// is given up, and the next one takes the tops that the layer has already computed.
class HostLayers : Immovable {
 public:
  // Ends such a plan. In a training step, all ranks throw it at the same op.
  struct Reshaped : std::exception {};

  HostLayers(Replica& replica, std::size_t index);

  bool empty() const { return layers_.empty(); }
  double seconds_in_sources() const { return seconds_in_sources_; }

  // Has each layer reshape its tops for a request, and returns the request's `host_tops`.
  std::map<caffe::TopId, Shape> reshape(caffe::NetRequest request);

  // Runs the layers that read nothing. Tops go into `pass`, which must last until the pass ends.
  // All ranks take part in the passes of a step.
  void begin(Pass& pass, bool is_step);
  // For a pass whose forward calls are over, or were never made.
  void resume(Pass& pass);
  void note_present_tops();
  // Runs the next layers for as long as the pass has their bottoms, and notes all tops' shapes in
  // its request.
  void run_ready();
  bool is_waiting() const { return !waiting_.empty(); }
  // A request that fetches bottoms of the next layers that are waiting.
  caffe::NetRequest request_for_bottoms() const;

  // The backend::HostHandler.
  void call(const ops::HostCall& op, const compiler::Arguments& arguments);

  // All ranks call it, after passes that they have run on their own.
  void compare_own_batches();
  // All ranks call it after a step. A parameter that its layer has changed, such as a running mean,
  // becomes the mean over the ranks.
  void average_edits();

 private:
  // The first passes' values of a data layer's top.
  struct Watched {
    std::uint64_t checksum = 0;
    bool is_same_on_ranks = true, varies = false;
  };

  caffe::HostLayer& host(std::size_t layer) const { return *first_.layers[layer].host; }
  void note_tops(std::size_t layer);
  std::map<caffe::TopId, Shape> changed_tops(const caffe::NetRequest& request) const;
  void run(std::size_t layer);
  void push_parameters(std::size_t layer);
  void run_sources();
  // Returns whether the ranks have just begun to take turns.
  bool compare_batches();
  void call_forward(const ops::HostCall::Params& op, const compiler::Arguments& arguments);
  void call_backward(const ops::HostCall::Params& op, const compiler::Arguments& arguments);

  Replica& replica_;
  const std::size_t index_;
  const caffe::NetSpec& spec_;
  const caffe::NetGraph& first_;
  std::vector<std::size_t> layers_, sources_;  // The second are those of the first with no bottom.
  Pass* pass_ = nullptr;
  std::set<std::size_t> waiting_;
  bool is_step_ = false;
  double seconds_in_sources_ = 0;
  std::set<compiler::ParameterId> edited_;

  std::map<caffe::TopId, Watched> watched_;
  int comparisons_ = 0;
  bool takes_turns_ = false;
  int batches_to_skip_ = 0;  // They are other ranks'.
};

// Changes a request so that it takes the tops of the host layers before `end` from `pass`.
void bypass_host_layers(const caffe::NetSpec& spec, const Pass& pass, caffe::NetRequest& request,
                        std::size_t end = SIZE_MAX);

}  // namespace learner::engine
