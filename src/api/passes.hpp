#pragma once

#include <map>
#include <optional>
#include <set>

#include "engine/net.hpp"

namespace learner::api {

// The blobs that the layers from `first` to `last` read from earlier ones, each with its first
// reader.
std::map<std::string, std::size_t> read_from_before(const caffe::NetSpec& net, std::size_t first,
                                                    std::size_t last);

// A request for those layers of a model's net. `given` has the inputs and the earlier blobs.
caffe::NetRequest request_for_range(const engine::Replica& replica, std::size_t index,
                                    std::size_t first, std::size_t last,
                                    const engine::TopValues& given);

// Runs a net and gives access to the blobs of its last pass by name. A fused plan keeps few blobs,
// so the first request for a blob repeats the pass; later passes keep that blob.
class Passes : Immovable {
 public:
  explicit Passes(engine::Replica& replica) : replica_(replica) {}

  const caffe::NetSpec& spec() const { return replica_.model.specs.front(); }
  Shape shape(const std::string& blob);

  void set_input(const std::string& blob, caffe::Blob values);
  const engine::TopValues& inputs() const { return inputs_; }

  double forward(std::size_t first, std::size_t last);
  const caffe::Blob& blob(const std::string& name) { return *values_of(last_top(name)); }

  void set_gradient(const std::string& blob, std::vector<float> values);
  void backward();
  const caffe::Blob& gradient(const std::string& blob);
  const caffe::Blob& parameter_gradient(compiler::ParameterId id);

 private:
  using Values = std::shared_ptr<const caffe::Blob>;

  struct LastPass {
    std::size_t end;            // The end of its range of layers.
    engine::TopValues earlier;  // From the layers before its range, for the layers from there on.
    std::shared_ptr<const engine::Pass> pass = {};
    engine::TopValues values = {};
    engine::TopValues next_seeds = {};            // Gradients for the next backward pass.
    std::optional<engine::TopValues> seeds = {};  // Of the last one, if there was one.
    std::map<caffe::TopId, caffe::Blob> gradients = {};
    std::map<compiler::ParameterId, caffe::Blob> parameter_gradients = {};
  };

  // The known blobs of the layers before `first` that any layer from there on reads.
  engine::TopValues blobs_before(std::size_t first);
  // The inputs, and those of the earlier blobs that the range reads. It throws if one is missing.
  engine::TopValues inputs_of_range(const engine::TopValues& earlier, std::size_t first,
                                    std::size_t last) const;
  LastPass& last_pass();
  const caffe::NetGraph& last_graph() { return last_pass().pass->plan->net; }
  caffe::TopId last_top(const std::string& blob);
  const Values& values_of(caffe::TopId top);
  // The members of `tops` that a pass for this request computes.
  std::vector<caffe::TopId> among(const std::set<caffe::TopId>& tops,
                                  const caffe::NetRequest& request) const;
  void fetch_gradients();

  engine::Replica& replica_;
  std::optional<engine::Net> net_;
  engine::TopValues inputs_;
  std::map<std::string, Values> given_;               // Non-input blobs set for the next pass.
  std::map<std::string, caffe::TopId> fresh_inputs_;  // Those that were set since the last pass.
  std::optional<caffe::NetGraph> shaped_;             // For the current input shapes.
  std::set<caffe::TopId> kept_values_, kept_gradients_;
  bool keeps_parameter_gradients_ = false;
  std::optional<LastPass> last_;
};

}  // namespace learner::api
