#pragma once

#include <functional>

#include "caffe/format/net_spec.hpp"
#include "caffe/layers/live_blob.hpp"

namespace learner::caffe {

// A layer that runs on the host, with the life cycle of Caffe's layers. It is made and set up when
// its net is first built, and all plans of that net call the same object.
class HostLayer : Immovable {
 public:
  virtual ~HostLayer() = default;

  // Runs once, and may add parameters.
  virtual void setup() {}
  // Gives the tops their shapes. It runs after `setup`, and before each `forward`.
  virtual void reshape() = 0;
  // May also change the shapes of the tops.
  virtual void forward() = 0;
  // Writes the gradients of those bottoms, and adds to those of the parameters.
  virtual void backward(const std::vector<bool>& /*propagate_down*/) {}

  LiveBlobs bottoms, tops, parameters;
};

// MemoryData, which gives the samples of a caller's arrays in turn.
class MemorySource : public HostLayer {
 public:
  // Memory that the caller may go on writing.
  struct Array {
    Shape shape;
    std::shared_ptr<const float> values;
  };

  explicit MemorySource(const LayerSpec& spec);

  // The next batch starts at their first sample.
  void set_arrays(Array images, Array labels);

  void reshape() override;
  void forward() override;

 private:
  const std::string where_;
  Shape batch_;
  Array images_, labels_;
  Index position_ = 0;
};

// Makes the layers of the type Python. The library itself has no interpreter, so the module `caffe`
// and the programs set this.
std::function<std::shared_ptr<HostLayer>(const LayerSpec&)>& python_layer_maker();

}  // namespace learner::caffe
