#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "learner/context.hpp"

namespace learner {

// A copy of a blob's values. The last axis is innermost, as in Caffe and NumPy.
struct Array {
  std::vector<std::int64_t> shape;
  std::vector<float> values;
};

struct NetOptions {
  enum class Phase { train, test };

  Phase phase = Phase::test;
  // .caffemodel files; later ones override earlier ones. If any are given, they must cover every
  // layer.
  std::vector<std::filesystem::path> weights = {};
  int level = 0;
  std::vector<std::string> stages = {};
  // For the fillers, dropout and augmentation.
  std::uint64_t seed = 0;
};

// The layers from `first` to `last`, both included. An empty name means the net's first or last
// layer.
struct LayerRange {
  std::string first = {}, last = {};
};

// A net with its parameters. Copies refer to the same net. A pass involves no other rank.
class Net {
 public:
  Net(const Context& context, const std::filesystem::path& prototxt,
      const NetOptions& options = {});

  std::vector<std::string> layer_names() const;
  // In the order in which layers first write them.
  std::vector<std::string> blob_names() const;
  // The shape of a blob for the inputs' current shapes.
  std::vector<std::int64_t> shape(const std::string& blob) const;

  // Sets the values of a top of an Input or data layer for all later passes, including a solver's.
  // The net is reshaped to fit them. For any other blob, the values are used only by the next
  // `forward`, which must start after the layer that writes the blob.
  void set_input(const std::string& blob, Array values);
  // Like set_input, with all values zero.
  void reshape(const std::string& blob, const std::vector<std::int64_t>& shape);

  // Runs the layers on the inputs, or on the data layers' next batch, and returns the loss. Blobs
  // that come from earlier layers have the values that were set, or else those of the last pass.
  double forward(const LayerRange& layers = {});
  // A blob of the last pass, as the last layer that ran left it.
  Array blob(const std::string& name);

  // Gives a blob of the last pass a gradient from outside the net, for the next `backward`.
  void set_gradient(const std::string& blob, std::vector<float> values);
  // Backpropagates through the layers of the last pass, from their losses and from the gradients
  // that were set. It changes no parameter.
  void backward();
  // If layers work in place on the blob, this is the gradient of its values before those layers.
  Array gradient(const std::string& blob);

  // A layer's parameters are numbered as its blobs are in Caffe: the weights, and then the bias.
  int parameter_count(const std::string& layer) const;
  Array parameter(const std::string& layer, int index) const;
  // For the net of a solver, all ranks must set the same values.
  void set_parameter(const std::string& layer, int index, std::vector<float> values);
  Array parameter_gradient(const std::string& layer, int index);

  // Loads the layers that a .caffemodel has, and leaves the others unchanged. All ranks must call
  // it.
  void load_weights(const std::filesystem::path& file);
  // Overwrites the file, which is HDF5 if its name ends in ".h5". Only one rank needs to call it.
  void save_weights(const std::filesystem::path& file) const;

  class Implementation;

 private:
  friend class Solver;

  explicit Net(std::shared_ptr<Implementation> implementation);

  std::shared_ptr<Implementation> implementation_;
};

}  // namespace learner
