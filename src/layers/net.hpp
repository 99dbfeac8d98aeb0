#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/sample.hpp"
#include "format/net_spec.hpp"

#include "graph/graph.hpp"

namespace learner {

// The input tensors that one data layer's loader fills.
struct DataInputs {
  std::size_t layer;  // An index into Net::layers.
  SampleFormat format;
  TensorId pixels;   // (N, C, H, W) after the crop, channels-last.
  TensorId windows;  // A SampleWindow for each sample.
  TensorId labels;
};

// A net's forward graph, and how its layers and blobs map to that graph.
struct Net {
  struct Layer {
    LayerSpec spec;
    std::vector<ParameterId> parameters = {};
  };
  struct Top {
    std::string name;
    std::size_t layer;
    Shape shape;
  };

  // The layers of that name that have blobs. Caffe lets names repeat; between nets and files, the
  // first of them is matched with the first, and so on.
  std::vector<const Layer*> layers_with_blobs(const std::string& layer_name) const;

  std::string name;
  Origin origin;
  Graph graph;
  std::vector<Layer> layers;
  std::vector<Top> tops;
  std::vector<DataInputs> data;
};

// Called once for each data layer, in order.
using DescribeData = std::function<SampleFormat(const LayerSpec&)>;

// New parameters are added to `table`. A layer whose name is in `owner` uses that net's instead.
Net build_net(const NetSpec& spec, const DescribeData& describe_data, ParameterTable& table,
              const Net* owner = nullptr);

}  // namespace learner
