#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "caffe/format/net_spec.hpp"
#include "caffe/format/sample.hpp"
#include "caffe/format/transform.hpp"
#include "compiler/graph/graph.hpp"

namespace learner {

// The input tensors that one data layer's loader fills.
struct DataInputs {
  struct Images {
    PixelFormat first;  // Of the first record.
    Transform transform;
    TensorId pixels;   // (N, C, H, W) after the transform, channels-last.
    TensorId windows;  // A SampleWindow for each sample.
  };

  std::size_t layer = 0;  // An index into NetGraph::layers.
  Index batch;
  std::optional<Images> images = {};
  std::vector<TensorId> fields = {};
};

// Figures of a whole test, one for each top of a layer.
struct Metric {
  // Each recording of the layer, with all the batches in their order.
  using Recorded = std::span<const std::vector<float>>;

  std::function<std::vector<double>(Recorded)> compute;
  int errors = 0;  // So many of the first are the better the lower they are.
};

// A net's forward graph, and how its layers and blobs map to that graph.
struct NetGraph {
  // What a layer does with the samples of a batch, beyond what the shapes of its tops show.
  enum class Samples {
    apart,
    unread,    // It looks only at their shape.
    averaged,  // Its first top is their mean, in which each has the same weight.
    coupled,
    moved,  // Its top's first axis no longer has them one after another.
  };
  struct Layer {
    LayerSpec spec;
    Samples samples = Samples::apart;
    std::vector<ParameterId> parameters = {};
    // Its recordings, which come first among the graph's outputs.
    std::size_t first_recording = 0, recordings = 0;
    std::optional<Metric> metric = {};
  };
  struct Top {
    std::string name;
    std::size_t layer;
    Shape shape;
    TensorId tensor;
  };

  // The layers of that name that have blobs. Caffe lets names repeat; between nets and files, the
  // first of them is matched with the first, and so on.
  std::vector<const Layer*> layers_with_blobs(const std::string& layer_name) const;

  // For an index into `data`.
  const LayerSpec& data_layer(std::size_t index) const { return layers[data[index].layer].spec; }
  DataSpec data_spec(std::size_t index) const {
    return learner::data_spec(data_layer(index).param).value();
  }

  std::string name;
  Origin origin;
  caffe::NetParameter settings;  // As in NetSpec.
  Graph graph;
  std::vector<Layer> layers;
  std::multimap<std::string, std::size_t> blob_layers;  // Indices of those with blobs, by name.
  std::vector<Top> tops;
  std::vector<DataInputs> data;
};

// Called once for each data layer, in order.
using DescribeData = std::function<RecordFormat(const LayerSpec&)>;

// New parameters are added to `table`. A layer whose name is in `owner` uses that net's instead.
NetGraph build_net(const NetSpec& spec, const DescribeData& describe_data, ParameterTable& table,
                   const NetGraph* owner = nullptr);

// Why the mean over the slices of a batch is not the batch's own result, or nothing if it is.
// `slice` is the same net as `whole`, at a batch that divides the whole's.
std::optional<std::string> find_coupling(const NetGraph& whole, const NetGraph& slice);

}  // namespace learner
