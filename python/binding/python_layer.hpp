#pragma once

#include "caffe/layers/host_layer.hpp"
#include "crossing.hpp"

namespace learner::python {

// A layer that calls an object of a subclass of caffe.Layer.
class PythonLayer : public caffe::HostLayer {
 public:
  // Whether the interpreter runs inside `learner`. There, no script could catch an exception, so it
  // becomes an Error with the traceback.
  static inline bool serves_program = false;

  explicit PythonLayer(const caffe::LayerSpec& spec);
  ~PythonLayer() override;

  py::object instance() const { return objects_[0]; }

  void setup() override;
  void reshape() override;
  void forward() override;
  void backward(const std::vector<bool>& propagate_down) override;

 private:
  void in_python(const std::function<void()>& action) const;

  const std::string where_;
  bool is_built_ = false;            // Until then, the net's builder says where an Error is from.
  std::vector<py::object> objects_;  // The instance, and the lists of its bottoms and tops.
};

}  // namespace learner::python
