#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "caffe/format/blobs.hpp"
#include "caffe/format/net_spec.hpp"
#include "caffe/format/sample.hpp"
#include "caffe/format/transform.hpp"
#include "compiler/graph/graph.hpp"

namespace learner::caffe {

// Every layer works with these.
using compiler::Graph;
using compiler::Layout;
using compiler::TensorId;

// The input tensors that one data layer's loader fills.
struct DataInputs {
  struct Images {
    PixelFormat first;  // The first record's format.
    Transform transform;
    TensorId pixels;   // (N, C, H, W) after the transform, channels-last.
    TensorId windows;  // A SampleWindow for each sample.
  };

  // For each sample, the label of the neighbour that was mixed into it, and that neighbour's share.
  struct Mix {
    TensorId label, share;
  };

  std::size_t layer = 0;  // An index into NetGraph::layers.
  Index batch;
  RecordFormat format;  // As its source gave it.
  std::optional<Images> images = {};
  std::vector<TensorId> fields = {};
  std::optional<Mix> mix = {};  // These are also the last two of the fields.
};

// Results that are computed over a whole test, one for each top of a layer.
struct Metric {
  // Each recording of the layer, with all the batches in their order.
  using Recorded = std::span<const std::vector<float>>;

  std::function<std::vector<double>(Recorded)> compute;
  int errors = 0;  // For this many of the first results, lower is better.
};

// Values that a pass hands to the caller, in addition to the net's own outputs.
struct Fetch {
  enum class Kind { values, softmax, sigmoid, argmax };

  auto operator<=>(const Fetch&) const = default;

  TopId top;
  Kind kind = Kind::values;
  int axis = 1;  // For softmax and argmax.
};

// Which graph to build of a net. By default it is the whole net, with the shapes of its file.
struct NetRequest {
  auto operator<=>(const NetRequest&) const = default;

  bool runs(std::size_t layer) const { return layers.empty() || layers[layer]; }
  // Whether a layer runs, and has a top that the caller does not give.
  bool computes(std::size_t layer, const LayerSpec& spec) const;

  Index batch = 0;  // Overrides the file's batch size, unless it is 0.
  // For each source layer, overrides the size of its first record.
  std::map<std::size_t, Size> image_sizes = {};
  std::map<TopId, Shape> inputs = {};  // Tops that the caller gives.
  std::vector<bool> layers = {};       // The layers that run; all if it is empty.
  std::vector<Fetch> fetched = {};
  bool has_outputs = true;    // If false, the net has no loss, and returns only what is fetched.
  bool lists_outputs = true;  // If false, it returns only its loss and what is fetched.
  bool has_probes = false;    // As with debug_info.
  // Fetches what this batch adds to each of the graph's running sums, after the values.
  bool fetches_statistics = false;

  // The tops of host layers whose shapes are not those of the first build.
  std::map<TopId, Shape> host_tops = {};
  bool reshapes_host_layers = false;  // The build asks each host layer for those shapes instead.

  // The objective is the loss, plus each of these tops times a gradient that the caller gives.
  std::vector<TopId> given_gradients = {};
  bool replaces_loss_weights = false;  // Named tops then have no other gradient than those.
  // A net with force_backward and no loss gets one of 0, for a caller that will give gradients.
  bool needs_objective = false;
  // These tops take the caller's values, and still hand their gradients to their layers.
  std::set<TopId> pinned = {};
  // The gradients are fetched last: those of these tops, of these bottoms, and of the parameters.
  std::vector<TopId> fetched_gradients = {};
  std::vector<BottomId> fetched_bottom_gradients = {};
  std::vector<compiler::ParameterId> fetched_parameter_gradients = {};
  std::size_t first_differentiated = 0;  // Earlier layers add nothing to a parameter's gradient.
};

// A net's forward graph, and how its layers and blobs map to that graph.
struct NetGraph {
  // How a layer uses the samples of a batch, beyond what its tops' tensors record.
  enum class SampleUse {
    apart,
    unread,    // It looks only at their shape.
    averaged,  // Its first top is the unweighted mean over the samples.
    coupled,
    cut,        // Its tops are parts of the batch.
    fixed,      // Its settings hard-code the batch size.
    reordered,  // The first axis of its top no longer has the samples in order.
  };

  struct Layer {
    LayerSpec spec;
    bool runs = true;
    SampleUse samples = SampleUse::apart;
    std::vector<compiler::ParameterId> parameters = {};
    // Its recordings, which come first among the graph's outputs.
    std::size_t first_recording = 0, recordings = 0;
    std::optional<Metric> metric = {};
    std::shared_ptr<const Blob> file_blob = {};
    std::shared_ptr<HostLayer> host = {};
  };

  struct Top {
    std::string name;
    TopId id;
    Shape shape;
    TensorId tensor;
  };

  // Null for a top that the request left out.
  const Top* top(TopId id) const;

  // The layers of that name that have blobs. Caffe lets names repeat; between nets and files,
  // layers of the same name are matched in order.
  std::vector<const Layer*> layers_with_blobs(const std::string& layer_name) const;

  // The index into `data` of a source that runs.
  std::size_t data_index(std::size_t layer) const {
    return std::ranges::find(data, layer, &DataInputs::layer) - data.begin();
  }

  // For an index into `data`.
  const LayerSpec& data_layer(std::size_t index) const { return layers[data[index].layer].spec; }
  DataSpec data_spec(std::size_t index) const {
    return caffe::data_spec(data_layer(index).param).value();
  }

  std::string name;
  Origin origin;
  caffe::NetParameter settings;  // As in NetSpec.
  Graph graph;
  std::vector<Layer> layers;
  // The indices of the layers with blobs, by name.
  std::multimap<std::string, std::size_t> blob_layers;
  std::vector<Top> tops;  // In the order of their ids.
  // What the caller fills: the tops of Input layers and those of the request, and its gradients.
  std::map<TopId, TensorId> inputs, given_gradients;
  std::vector<Shape> fetched_shapes;          // The shapes of the last recorded outputs.
  std::vector<std::size_t> recurrent_layers;  // The layer of each part of the recurrent state.
  std::vector<DataInputs> data;
};

// Called for each source that runs, in order, with its index among the layers.
using DescribeData = std::function<RecordFormat(const LayerSpec&, std::size_t)>;

// New parameters are added to `table`. A layer whose name is in `owner` uses that net's instead.
NetGraph build_net(const NetSpec& spec, const DescribeData& describe_data,
                   compiler::ParameterTable& table, const NetGraph* owner = nullptr,
                   const NetRequest& request = {});

// Builds the net of `first` for another request, on the same parameters.
NetGraph rebuild_net(const NetSpec& spec, const DescribeData& describe_data,
                     compiler::ParameterTable table, const NetGraph& first,
                     const NetRequest& request);

// Returns why gradient accumulation would change the net's result, or nothing if it would not. The
// net's batch size must be above 1.
std::optional<std::string> find_coupling(const NetGraph& net);

}  // namespace learner::caffe
