#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "caffe/layers/net_graph.hpp"
#include "compiler/ops/collectives.hpp"

namespace learner::caffe {

class LiveArray;

// What the layers of one net share while it is built.
struct NetContext {
  NetGraph& net;
  compiler::ParameterTable& table;
  const NetGraph* owner;
  bool is_rebuild;  // The owner is the same net.
  const NetRequest& request;
  const DescribeData& describe_data;
  // Keyed by param name, with the multipliers that the file gives for it.
  std::map<std::string, std::pair<compiler::ParameterId, caffe::ParamSpec>> shared = {};
  std::map<compiler::ParameterId, TensorId> parameter_tensors = {};
};

// The interface that a layer function uses to build the net's newest layer.
class Layer {
 public:
  Layer(NetContext& context, std::vector<TensorId> bottoms);

  const caffe::LayerParameter& param() const { return spec().param; }
  const LayerSpec& spec() const { return context_.net.layers.back().spec; }
  std::size_t index() const { return context_.net.layers.size() - 1; }
  Graph& graph() const { return context_.net.graph; }
  const caffe::NetParameter& net_settings() const { return context_.net.settings; }
  bool is_training() const { return param().phase() == caffe::TRAIN; }

  const std::vector<TensorId>& bottoms() const { return bottoms_; }
  TensorId bottom(std::size_t index) const { return bottoms_.at(index); }
  const Shape& shape(std::size_t index) const { return graph()[bottom(index)].shape; }
  // The layer that produced a bottom.
  const LayerSpec& layer_behind(int bottom) const;
  // Set if a bottom holds the labels of a data layer with mixup or cutmix.
  std::optional<DataInputs::Mix> mix_behind(int bottom) const;

  // Resolves the axis of the first bottom along which the layer works. If that is the batch axis,
  // the layer combines different samples.
  std::size_t axis(const std::string& field, Index value) const;
  // The same for `count` axes from there on. Returns the first, and the one after the last.
  std::pair<std::size_t, std::size_t> axes(const std::string& message, Index first,
                                           Index count) const;
  // Declares how the layer uses the samples. After several calls, the kind that is last in
  // NetGraph::SampleUse applies.
  void treats_samples(NetGraph::SampleUse treatment) const;

  // Tops are added in order.
  void add_top(TensorId tensor) { tops_.push_back(tensor); }
  const std::vector<TensorId>& tops() const { return tops_; }

  // Collects the tensor's values from every batch of a test.
  void record(std::string name, TensorId tensor) const;

  // The layer then adds no tops: the tops that it names are the metric's results.
  void add_metric(const std::vector<TensorId>& recorded, Metric metric) const;

  // Declares the layer's next blob. `field` is the filler's, for messages.
  TensorId weights(const Shape& shape, const caffe::FillerParameter& filler,
                   const std::string& field, Layout layout = Layout::plain);
  // The same for a host layer's blob, which starts with the values that it has now.
  TensorId weights(LiveArray& start);
  // Like `weights`, for a blob that the solver never changes, whatever its `param` says.
  TensorId frozen_weights(const Shape& shape, const caffe::FillerParameter& filler,
                          const std::string& field);
  // Declares a blob that no gradient changes.
  Graph::ParameterUse statistic(const Shape& shape, float start = 0);

  // In training, combines a value over all ranks. In a test, each rank has whole batches, so
  // nothing is combined.
  TensorId over_ranks(TensorId x, ops::OverRanks::Kind kind) const {
    return is_training() ? ops::over_ranks(graph(), x, kind) : x;
  }
  // Whether a bottom has per-sample values, rather than only values of weights or of the whole
  // batch.
  bool has_samples(std::size_t index) const {
    return graph()[bottom(index)].samples.kind != compiler::Samples::Kind::none &&
           !shape(index).empty();
  }

  // Where a new top has its samples: along the first axis if that is as long as the batch.
  compiler::Samples samples_for(const Shape& shape) const;

  // Adds a top that the caller fills. It has this shape unless the caller asks for another.
  void add_input(const Shape& shape);

  // The array that the layer reads from a file. Only the first build calls `read`, because that
  // involves all ranks, and a later build may run on one rank only.
  const Blob& file_blob(const std::function<Blob()>& read) const;

  // For host layers. Only the first build makes the object, and sets it up.
  HostLayer& host() const;
  std::vector<Shape> host_top_shapes() const;

  // For layers that read records.
  RecordFormat describe_data() const;
  void add_data(DataInputs inputs) const;
  // Call after the layer's function has run.
  void check_blob_count() const;

  template <class... Values>
  [[noreturn]] static void fail(std::string field, fmt::format_string<Values...> format,
                                Values&&... values) {
    fail_in(std::move(field), format, std::forward<Values>(values)...);
  }

  // Returns the value of a field that must be finite and above 0.
  static float positive(const std::string& field, float value);

  // Runs `action`, and attributes any Error that it throws to `field`.
  template <class Action>
  static auto about(const std::string& field, Action&& action) {
    try {
      return std::forward<Action>(action)();
    } catch (const Error& error) {
      throw FieldError(field, error.what());
    }
  }

 private:
  TopId top_behind(int bottom) const;
  TensorId learned(compiler::Parameter parameter);
  Graph::ParameterUse declare(compiler::Parameter parameter);
  compiler::ParameterId find_or_add(compiler::Parameter parameter,
                                    const caffe::ParamSpec& settings);

  NetContext& context_;
  const std::size_t namesakes_;  // The number of earlier layers with this name that have blobs.
  const NetGraph::Layer* twin_ = nullptr;  // The owner's layer whose blobs this one uses.
  std::vector<TensorId> bottoms_;
  std::vector<TensorId> tops_;
};

// The `emit` of every source. It declares the inputs that the loader fills: the image, if the
// records have one, is the first top, and their fields are the others.
void emit_source(Layer& layer);

}  // namespace learner::caffe
