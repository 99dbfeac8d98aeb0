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
  // .caffemodel files, of which later ones win. If there are any, they must cover every layer.
  std::vector<std::filesystem::path> weights = {};
  int level = 0;
  std::vector<std::string> stages = {};
  // For the fillers, dropout and augmentation.
  std::uint64_t seed = 0;
};

// The layers from `first` to `last`, both included. An empty name stands for that end of the net.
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
  // The shape of a blob for the inputs' present shapes.
  std::vector<std::int64_t> shape(const std::string& blob) const;

  // Gives a top of an Input or data layer its values for all passes from now on, including a
  // solver's. The net follows their shape. For any other blob, the values serve only the next
  // `forward`, which must start behind the layer that writes it.
  void set_input(const std::string& blob, Array values);
  // The same with zeros.
  void reshape(const std::string& blob, const std::vector<std::int64_t>& shape);

  // Runs the layers on the inputs, or on the data layers' next batch, and returns the loss. Blobs
  // from before the range are those that were set, or else those of the last pass.
  double forward(const LayerRange& layers = {});
  // A blob of the last pass, as the last layer that ran left it.
  Array blob(const std::string& name);

  // Gives a blob of the last pass a gradient from outside the net, for the next `backward`.
  void set_gradient(const std::string& blob, std::vector<float> values);
  // Goes back through the layers of the last pass, from their losses and from the gradients that
  // were set. It changes no parameter.
  void backward();
  // If layers work in place on the blob, it is the gradient from before them.
  Array gradient(const std::string& blob);

  // A layer's parameters are numbered as its blobs are in Caffe: the weights, and then the bias.
  int parameter_count(const std::string& layer) const;
  Array parameter(const std::string& layer, int index) const;
  void set_parameter(const std::string& layer, int index, std::vector<float> values);
  Array parameter_gradient(const std::string& layer, int index);

  // Sets the layers that a .caffemodel has, and leaves the others. All ranks call it.
  void load_weights(const std::filesystem::path& file);
  // Replaces the file, which is HDF5 if its name ends in ".h5". One rank is enough.
  void save_weights(const std::filesystem::path& file) const;

  class Implementation;

 private:
  friend class Solver;

  explicit Net(std::shared_ptr<Implementation> implementation);

  std::shared_ptr<Implementation> implementation_;
};

}  // namespace learner
