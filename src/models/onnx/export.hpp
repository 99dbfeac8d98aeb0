#pragma once

#include "backend/runtime/device.hpp"
#include "caffe/format/net_spec.hpp"
#include "caffe/format/snapshot_files.hpp"
#include "distributed/comm/world.hpp"

namespace learner::models::onnx {

struct ExportOptions {
  std::vector<caffe::Weights> weights;
  std::string blob = {};          // The one output, instead of the usual ones.
  std::optional<int> batch = {};  // If unset, the batch axis is dynamic, if the net allows that.
  // CxHxW of a data layer's samples. If it is empty, it comes from the weights or the database.
  Shape image = {};
  std::string producer_version = {};
};

// The bytes of an ONNX model. The device only holds the weights meanwhile.
std::string export_onnx(distributed::World& world, backend::Device& device,
                        const caffe::NetSpec& net, ExportOptions options);

}  // namespace learner::models::onnx
