#pragma once

#include <map>
#include <optional>
#include <set>

#include "engine/net.hpp"

namespace learner::api {

// Runs a net and gives access to the blobs of its last pass by name. A fused plan keeps few blobs,
// so the first request for a blob repeats the pass; later passes keep that blob.
class Passes : Immovable {
 public:
  explicit Passes(engine::Replica& replica) : replica_(replica) {}

  const caffe::NetSpec& spec() const { return replica_.model.specs.front(); }
  Shape shape(const std::string& blob);

  void set_input(const std::string& blob, caffe::Blob values);
  // Copies the inputs that were set to another net of the same model, such as the training net.
  void feed(engine::Net& other);

  void set_parameter(compiler::ParameterId id, std::vector<float> values);

  double forward(std::size_t first, std::size_t last);
  const caffe::Blob& blob(const std::string& name) { return values_of(last_top(name)); }

  void set_gradient(const std::string& blob, std::vector<float> values);
  void backward();
  const caffe::Blob& gradient(const std::string& blob);
  const caffe::Blob& parameter_gradient(compiler::ParameterId id);

 private:
  using Blobs = std::map<caffe::TopId, caffe::Blob>;

  struct LastPass {
    caffe::NetRequest request;
    std::size_t end;  // The end of its range of layers.
    std::shared_ptr<const engine::CompiledNet> plan = {};
    std::uint64_t parameter_version = 0;
    std::vector<std::vector<float>> recurrent_state = {};  // As it was before the pass.
    // The values that the pass saw of the parameters that have been set since.
    std::map<compiler::ParameterId, std::vector<float>> parameters = {};
    Blobs earlier = {};  // From the layers before its range, for the layers from there on.
    Blobs values = {};
    std::map<caffe::TopId, std::vector<float>> seeds = {};  // Gradients for the next backward pass.
    std::optional<std::vector<caffe::TopId>> seeded =
        {};  // In the last backward, if there was one.
    Blobs gradients = {};
    std::map<compiler::ParameterId, caffe::Blob> parameter_gradients = {};
  };

  // The shapes of the inputs that were set, unless they all equal the shapes in the net's file.
  std::map<caffe::TopId, Shape> input_shapes() const;
  // The known blobs of the layers before `first` that any layer from there on reads.
  Blobs blobs_before(std::size_t first);
  // Those of them that the range reads. It throws if one is missing.
  Blobs inputs_of_range(const Blobs& earlier, std::size_t first, std::size_t last) const;
  // Runs the present plan, on the batch of the last pass if it `continues` that one.
  engine::PassResult run(bool continues, LastPass& pass);
  LastPass& last_pass();
  caffe::TopId last_top(const std::string& blob);
  const caffe::Blob& values_of(caffe::TopId top);
  // The members of `tops` that a pass for this request computes.
  std::vector<caffe::TopId> among(const std::set<caffe::TopId>& tops,
                                  const caffe::NetRequest& request) const;
  std::vector<caffe::Blob> repeat(const caffe::NetRequest& request);
  void fetch_gradients();

  engine::Replica& replica_;
  std::optional<engine::Net> net_;
  Blobs inputs_;
  std::map<std::string, caffe::Blob> given_;          // Non-input blobs set for the next pass.
  std::map<std::string, caffe::TopId> fresh_inputs_;  // Those that were set since the last pass.
  std::map<std::size_t, std::vector<std::vector<float>>> recurrent_state_;  // By layer.
  bool has_records_ = false;               // The present batch was read from the data layers.
  std::optional<caffe::NetGraph> shaped_;  // For the current input shapes.
  std::set<caffe::TopId> kept_values_, kept_gradients_;
  bool keeps_parameter_gradients_ = false;
  std::optional<LastPass> last_;
};

}  // namespace learner::api
