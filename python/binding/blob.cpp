#include "blob.hpp"

#include <pybind11/stl.h>

namespace learner::python {
namespace {

// What a NumPy array holds on to. The buffer protocol suits every version of NumPy.
struct Memory {
  std::shared_ptr<float> values;
  Shape shape;
};

py::buffer_info describe_memory(const Memory& memory) {
  Shape strides(memory.shape.size());
  for (std::size_t axis = 0; axis < strides.size(); ++axis)
    strides[axis] = element_count(memory.shape, axis + 1, strides.size()) * Index{sizeof(float)};
  return {memory.values.get(), memory.shape, strides};
}

template <class Action>
auto with_blob(const Blob& blob, const Action& action) {
  std::optional<InLibrary> turn;
  if (blob.net) turn.emplace();
  return action();
}

py::object view_of(const Blob& blob, std::shared_ptr<caffe::LiveArray> caffe::LiveBlob::*part) {
  static const py::handle as_array =
      py::object(py::module_::import("numpy").attr("asarray")).release();
  return as_array(with_blob(blob, [&] {
    caffe::LiveArray& array = *(*blob.blob.*part);
    std::shared_ptr<float> values = array.view();  // Deferred values may have another shape.
    return Memory{std::move(values), array.shape()};
  }));
}

Shape shape_of(const Blob& blob) {
  return with_blob(blob, [&] { return blob.blob->data->shape(); });
}

Shape to_shape(const py::args& sizes) {
  Shape shape;
  for (const py::handle size : sizes) {
    shape.push_back(PyNumber_AsSsize_t(size.ptr(), PyExc_OverflowError));
    if (PyErr_Occurred() != nullptr) throw py::error_already_set();
  }
  return shape;
}

void reshape(const Blob& blob, const py::args& sizes) {
  const Shape shape = to_shape(sizes);
  with_blob(blob, [&] {
    blob.number ? blob.net->reshape_blob(*blob.number, shape) : blob.blob->reshape(shape);
  });
}

auto legacy_axis(std::size_t axis) {
  return [axis](const Blob& blob) {
    const Shape shape = shape_of(blob);
    if (shape.size() > 4)
      fail("a blob of shape {} has more than four axes; use its `shape`", to_string(shape));
    return axis < shape.size() ? shape[axis] : 1;
  };
}

}  // namespace

void define_blob(py::module_& module) {
  py::class_<Memory>(module, "_Memory", py::buffer_protocol()).def_buffer(describe_memory);
  py::class_<Blob>(module, "Blob", "Values and their gradient, in Caffe's order of axes.")
      .def(py::init([](const py::args& sizes) {
        return Blob{nullptr, std::make_shared<caffe::LiveBlob>(to_shape(sizes))};
      }))
      .def_property_readonly(
          "data", [](const Blob& blob) { return view_of(blob, &caffe::LiveBlob::data); },
          "A writable float32 view of the values.")
      .def_property_readonly(
          "diff", [](const Blob& blob) { return view_of(blob, &caffe::LiveBlob::diff); },
          "A writable float32 view of the gradient.")
      .def_property_readonly(
          "shape", [](const Blob& blob) { return py::tuple(py::cast(shape_of(blob))); },
          "The size of each axis.")
      .def_property_readonly(
          "count", [](const Blob& blob) { return element_count(shape_of(blob)); },
          "The number of values.")
      .def_property_readonly("num", legacy_axis(0), "The size of axis 0, or 1 if there is none.")
      .def_property_readonly("channels", legacy_axis(1), "The same for axis 1.")
      .def_property_readonly("height", legacy_axis(2), "The same for axis 2.")
      .def_property_readonly("width", legacy_axis(3), "The same for axis 3.")
      .def("reshape", reshape, "Gives the blob these sizes. Take new views of it afterwards.");
}

}  // namespace learner::python
