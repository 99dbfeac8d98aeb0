#include "api/passes.hpp"

#include <algorithm>
#include <utility>

namespace learner::api {

using caffe::Blob;
using caffe::NetRequest;
using caffe::Role;
using caffe::TopId;

std::map<TopId, Shape> Passes::input_shapes() const {
  const caffe::NetGraph& first = replica_.model.nets.front().net;
  std::map<TopId, Shape> usual;
  for (const auto& [top, tensor] : first.inputs) usual[top] = first.graph[tensor].shape;
  std::map<TopId, Shape> shapes = usual;
  for (const auto& [top, blob] : inputs_) shapes[top] = blob.shape;
  if (shapes == usual) shapes.clear();
  return shapes;
}

Shape Passes::shape(const std::string& blob) {
  if (given_.contains(blob)) return given_[blob].shape;
  const TopId top = caffe::top_named(spec(), blob);
  if (inputs_.contains(top)) return inputs_[top].shape;
  if (!shaped_) shaped_ = replica_.model.rebuild(0, {.inputs = input_shapes()});
  const caffe::NetGraph::Top* found = shaped_->top(top);
  return found == nullptr ? Shape{} : found->shape;  // A metric is one value.
}

void Passes::set_input(const std::string& blob, Blob values) {
  // Later layers may work in place on an input.
  TopId top = caffe::top_named(spec(), blob);
  while (const std::optional<TopId> earlier = caffe::find_top(spec(), blob, top.layer))
    top = *earlier;
  const Role role = spec().layers[top.layer].role();
  if (role != Role::input && role != Role::source) {
    given_[blob] = std::move(values);
    return;
  }
  Blob& input = inputs_[top];
  if (input.values.empty() || input.shape != values.shape) shaped_.reset();
  input = std::move(values);
}

void Passes::feed(engine::Net& other) {
  engine::PlanKey key = other.plan().key;
  key.request.inputs = input_shapes();
  other.reshape(key);
  for (const auto& [top, blob] : inputs_) other.set_input(top, blob.values);
}

Passes::Blobs Passes::blobs_before(std::size_t first, std::size_t last) {
  const std::vector<caffe::LayerSpec>& layers = spec().layers;
  std::map<std::string, Blob> given = std::exchange(given_, {});
  std::set<std::string> seen;
  Blobs blobs;
  for (std::size_t layer = first; layer <= last; ++layer) {
    for (const std::string& name : layers[layer].param.bottom()) {
      if (!seen.insert(name).second) continue;
      const TopId top = caffe::top_named(spec(), name, first);
      if (auto own = given.extract(name)) {
        blobs[top] = std::move(own.mapped());
      } else if (inputs_.contains(top)) {
        blobs[top] = inputs_[top];
      } else if (last_ && last_->plan->net.top(top) != nullptr) {
        blobs[top] = values_of(top);
      } else {
        layers[layer].fail(
            "", "its bottom \"{}\" has no values yet; set them, or run the layers before it", name);
      }
    }
    seen.insert(layers[layer].param.top().begin(), layers[layer].param.top().end());
  }
  if (!given.empty()) {
    fail(
        "the blob \"{}\" was set, but these layers would not read those values; start `forward` at "
        "a layer that reads it",
        given.begin()->first);
  }
  return blobs;
}

std::vector<TopId> Passes::among(const std::set<TopId>& tops, const NetRequest& request) const {
  std::vector<TopId> found(tops.begin(), tops.end());
  std::erase_if(
      found, [&](TopId top) { return !request.runs(top.layer) && !request.inputs.contains(top); });
  return found;
}

double Passes::forward(std::size_t first, std::size_t last) {
  const std::size_t layers = spec().layers.size();
  Blobs before = blobs_before(first, last);
  LastPass pass{.request = {.inputs = input_shapes()}, .end = last + 1};
  NetRequest& request = pass.request;
  if (first > 0 || pass.end < layers) {
    for (std::size_t layer = 0; layer < layers; ++layer)
      request.layers.push_back(layer >= first && layer <= last);
    std::erase_if(request.inputs,
                  [&](const auto& input) { return !request.runs(input.first.layer); });
  }
  for (const auto& [top, blob] : before) request.inputs[top] = blob.shape;
  for (const TopId top : among(kept_values_, request)) request.fetched.push_back({top});

  last_.reset();
  if (!net_) net_.emplace(replica_);
  net_->reshape({request});
  for (const auto& [top, blob] : inputs_) net_->set_input(top, blob.values);
  for (auto& [top, blob] : before) net_->set_input(top, std::move(blob.values));
  pass.recurrent_state = net_->recurrent_state();
  pass.parameter_version = replica_.state.version();
  net_->enqueue_pass();
  engine::PassResult result = net_->take_result();

  pass.plan = result.plan;
  for (const backend::OutputValues& output : result.outputs) {
    const TopId top = caffe::top_named(spec(), output.name, pass.end);
    pass.values[top] = {pass.plan->net.top(top)->shape,
                        {output.values.begin(), output.values.end()}};
  }
  for (std::size_t i = 0; i < request.fetched.size(); ++i)
    pass.values[request.fetched[i].top] = std::move(result.fetched[i]);
  last_ = std::move(pass);
  return result.loss;
}

Passes::LastPass& Passes::last_pass() {
  if (!last_) fail("no forward pass has run yet; call `forward` first");
  return *last_;
}

TopId Passes::last_top(const std::string& blob) {
  const caffe::NetGraph& net = last_pass().plan->net;
  const std::optional<TopId> top = caffe::find_top(spec(), blob, last_->end);
  if (top && net.top(*top) != nullptr) return *top;
  const bool is_metric = spec().layers[caffe::top_named(spec(), blob).layer].role() == Role::metric;
  fail("the blob \"{}\" is {}", blob,
       is_metric ? "a metric, which has a value only after a whole test"
                 : "not computed by the layers that ran in the last pass");
}

std::vector<Blob> Passes::repeat(const NetRequest& request) {
  if (last_->parameter_version != replica_.state.version())
    fail("the parameters have changed since the last pass; call `forward` again");
  net_->reshape({request});
  net_->set_recurrent_state(last_->recurrent_state);
  net_->repeat_pass();
  return net_->take_result().fetched;
}

const Blob& Passes::values_of(TopId top) {
  if (!last_->values.contains(top)) {
    NetRequest request = last_->request;
    request.fetched = {{top}};
    last_->values[top] = std::move(repeat(request).front());
    kept_values_.insert(top);
  }
  return last_->values[top];
}

void Passes::set_gradient(const std::string& blob, std::vector<float> values) {
  const TopId top = last_top(blob);
  const Shape& shape = last_->plan->net.top(top)->shape;
  if (std::ssize(values) != element_count(shape))
    fail("the gradient has {} values, but the blob \"{}\" has shape {}", values.size(), blob,
         to_string(shape));
  last_->seeds[top] = std::move(values);
}

void Passes::backward() {
  LastPass& pass = last_pass();
  pass.seeded.emplace();
  for (auto& [top, values] : std::exchange(pass.seeds, {})) {
    pass.seeded->push_back(top);
    net_->set_gradient(top, std::move(values));
  }
  pass.gradients.clear();
  pass.parameter_gradients.clear();
  // The first time, it is not yet known which gradients are wanted.
  if (!kept_gradients_.empty() || keeps_parameter_gradients_) fetch_gradients();
}

void Passes::fetch_gradients() {
  LastPass& pass = last_pass();
  if (!pass.seeded) fail("there are no gradients; call `backward` after `forward`");
  NetRequest request = pass.request;
  request.fetched.clear();
  request.given_gradients = *pass.seeded;
  request.fetched_gradients = among(kept_gradients_, request);
  for (const compiler::Graph::ParameterUse& use : pass.plan->net.graph.parameters) {
    if (keeps_parameter_gradients_) request.fetched_parameter_gradients.push_back(use.parameter);
  }
  std::vector<Blob> fetched = repeat(request);
  auto next = fetched.begin();
  for (const TopId top : request.fetched_gradients) pass.gradients[top] = std::move(*next++);
  for (const compiler::ParameterId id : request.fetched_parameter_gradients)
    pass.parameter_gradients[id] = std::move(*next++);
}

const Blob& Passes::gradient(const std::string& blob) {
  // As in Caffe, after layers that work in place, the gradient is that of the blob's first values.
  TopId top = last_top(blob);
  for (std::optional<TopId> earlier; (earlier = caffe::find_top(spec(), blob, top.layer)) &&
                                     last_->plan->net.top(*earlier) != nullptr;)
    top = *earlier;
  kept_gradients_.insert(top);
  if (!last_->gradients.contains(top)) fetch_gradients();
  return last_->gradients.at(top);
}

const Blob& Passes::parameter_gradient(compiler::ParameterId id) {
  keeps_parameter_gradients_ = true;
  if (last_pass().parameter_gradients.empty()) fetch_gradients();
  if (!last_->parameter_gradients.contains(id))
    fail("{} does not belong to a layer that ran in the last pass",
         replica_.model.table.parameters[id].name);
  return last_->parameter_gradients[id];
}

}  // namespace learner::api
