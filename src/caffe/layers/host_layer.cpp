#include "caffe/layers/host_layer.hpp"

#include "caffe/layers/layer.hpp"
#include "compiler/ops/host.hpp"

namespace learner::caffe {
namespace {

std::vector<TensorId> host_parameters(Layer& layer, const HostLayer& host) {
  std::vector<TensorId> tensors;
  tensors.reserve(host.parameters.size());
  for (const std::shared_ptr<LiveBlob>& blob : host.parameters)
    tensors.push_back(layer.weights(*blob->data));
  return tensors;
}

// A layer that reads nothing runs before the plan, which takes its tops as inputs.
void host_layer(Layer& layer) {
  Graph& graph = layer.graph();
  const HostLayer& host = layer.host();
  const std::vector<Shape> shapes = layer.host_top_shapes();
  std::vector<TensorId> inputs = layer.bottoms();
  std::ranges::copy(host_parameters(layer, host), std::back_inserter(inputs));
  layer.treats_samples(NetGraph::SampleUse::coupled);
  if (inputs.empty()) {
    // The file does not say how many samples the layer gives.
    if (layer.index() == 0 && !shapes.empty() && !shapes[0].empty())
      graph.batch = std::max<Index>(shapes[0][0], 1);
    for (const Shape& shape : shapes) layer.add_input(shape);
    return;
  }
  // A script can get other gradients by repeating a step, but this layer must not run twice.
  const std::size_t forced = layer.net_settings().force_backward() ? layer.bottoms().size() : 0;
  for (const TensorId top :
       ops::call_host(graph, layer.index(), std::move(inputs), shapes, forced)) {
    // One value is a loss or a score of the rank's own batch.
    graph[top].samples =
        graph[top].count() == 1 ? compiler::Samples{} : layer.samples_for(graph[top].shape);
    layer.add_top(top);
  }
}

std::shared_ptr<HostLayer> make_python_layer(const LayerSpec& spec) {
  const caffe::PythonParameter& param = spec.param.python_param();
  if (param.module().empty() || param.layer().empty())
    Layer::fail("python_param", "it needs a python_param with a module and a layer");
  const auto make = python_layer_maker();  // It may replace itself.
  if (!make) fail("a Python layer runs only in a Python script, or in the program `learner`");
  return make(spec);
}

std::shared_ptr<HostLayer> make_memory_source(const LayerSpec& spec) {
  return std::make_shared<MemorySource>(spec);
}

const RegisterLayer kPython({.name = "Python",
                             .emit = host_layer,
                             .bottoms = {0, LayerType::kAny},
                             .tops = {0, LayerType::kAny},
                             .make_host = make_python_layer});
const RegisterLayer kMemoryData({.name = "MemoryData",
                                 .emit = host_layer,
                                 .bottoms = {0, 0},
                                 .tops = {2, 2},
                                 .make_host = make_memory_source});

}  // namespace

MemorySource::MemorySource(const LayerSpec& spec) : where_(spec.where()) {
  const caffe::MemoryDataParameter& param = spec.param.memory_data_param();
  batch_ = {param.batch_size(), param.channels(), param.height(), param.width()};
  if (std::ranges::count(batch_, 0) > 0)
    Layer::fail("memory_data_param", "it needs a batch_size, channels, height and width above 0");
}

void MemorySource::set_arrays(Array images, Array labels) {
  const Shape& shape = images.shape;
  if (shape.size() != 4 || !std::equal(shape.begin() + 1, shape.end(), batch_.begin() + 1)) {
    fail("{}: it takes images of shape Nx{}, but the array has shape {}", where_,
         to_string({batch_.begin() + 1, batch_.end()}), to_string(shape));
  }
  if (shape[0] == 0 || shape[0] % batch_[0] != 0)
    fail("{}: {} images are not a multiple of its batch_size, {}", where_, shape[0], batch_[0]);
  if (labels.shape.empty() || labels.shape[0] != shape[0] ||
      element_count(labels.shape) != shape[0])
    fail("{}: it takes one label for each of the {} images, but the array has shape {}", where_,
         shape[0], to_string(labels.shape));
  images_ = std::move(images);
  labels_ = std::move(labels);
  position_ = 0;
}

void MemorySource::reshape() {
  tops[0]->reshape(batch_);
  tops[1]->reshape({batch_[0], 1, 1, 1});
}

void MemorySource::forward() {
  if (!images_.values) fail("{}: it has no samples yet; call set_input_arrays first", where_);
  const Index each = element_count(batch_) / batch_[0];
  std::copy_n(images_.values.get() + position_ * each, batch_[0] * each,
              tops[0]->data->memory().begin());
  std::copy_n(labels_.values.get() + position_, batch_[0], tops[1]->data->memory().begin());
  position_ = (position_ + batch_[0]) % images_.shape[0];
}

std::function<std::shared_ptr<HostLayer>(const LayerSpec&)>& python_layer_maker() {
  static std::function<std::shared_ptr<HostLayer>(const LayerSpec&)> maker;
  return maker;
}

}  // namespace learner::caffe
