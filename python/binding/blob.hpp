#pragma once

#include "api/live_net.hpp"
#include "crossing.hpp"

namespace learner::python {

// Python's Blob. A host layer's own blobs have no net: they need no turn in the library, so a
// layer's threads can fill them during a pass.
struct Blob {
  std::shared_ptr<api::LiveNet> net;
  std::shared_ptr<caffe::LiveBlob> blob;
  std::optional<std::size_t> number = {};  // In the net's table, unless it is a parameter.
};

void define_blob(py::module_& module);

}  // namespace learner::python
