#include "python_layer.hpp"

#include <pybind11/stl.h>

#include "blob.hpp"

namespace learner::python {
namespace {

py::object layer_module() { return py::module_::import("caffe.layer"); }

py::object list_of(const caffe::LiveBlobs& blobs) {
  py::object list = layer_module().attr("RawBlobVec")();
  for (const auto& blob : blobs) list.attr("append")(Blob{nullptr, blob});
  return list;
}

}  // namespace

PythonLayer::PythonLayer(const caffe::LayerSpec& spec) : where_(spec.where()) {
  in_python([&] {
    objects_.push_back(layer_module().attr("make_layer")(py::bytes(spec.param.SerializeAsString()),
                                                         to_text(where_)));
  });
}

// Nothing that it calls throws while the interpreter runs.
// NOLINTNEXTLINE(bugprone-exception-escape)
PythonLayer::~PythonLayer() {
  const py::gil_scoped_acquire interpreter;
  objects_.clear();
}

void PythonLayer::in_python(const std::function<void()>& action) const {
  try {
    in_interpreter(action);
  } catch (const py::error_already_set& error) {
    if (!serves_program) throw;
    const py::gil_scoped_acquire interpreter;
    const py::object trace = error.trace() ? error.trace() : py::none();
    fail("{}{}", is_built_ ? where_ + ": " : "",
         layer_module().attr("describe_exception")(error.value(), trace).cast<std::string>());
  }
}

void PythonLayer::setup() {
  in_python([&] {
    objects_.push_back(list_of(bottoms));
    objects_.push_back(list_of(tops));
    instance().attr("setup")(objects_[1], objects_[2]);
    for (const py::handle blob : instance().attr("blobs")) {
      if (!py::isinstance<Blob>(blob) || blob.cast<Blob>().net)
        fail("its `blobs` may hold only what `self.blobs.add_blob` has added");
      parameters.push_back(blob.cast<Blob>().blob);
    }
  });
}

void PythonLayer::reshape() {
  in_python([&] { instance().attr("reshape")(objects_[1], objects_[2]); });
  is_built_ = true;
}

void PythonLayer::forward() {
  in_python([&] { instance().attr("forward")(objects_[1], objects_[2]); });
}

void PythonLayer::backward(const std::vector<bool>& propagate_down) {
  in_python([&] { instance().attr("backward")(objects_[2], propagate_down, objects_[1]); });
}

}  // namespace learner::python
