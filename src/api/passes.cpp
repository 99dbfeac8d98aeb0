#include "api/passes.hpp"

#include <algorithm>
#include <utility>

namespace learner::api {

using caffe::Blob;
using caffe::NetRequest;
using caffe::Role;
using caffe::TopId;
using engine::TopValues;

std::map<std::string, std::size_t> read_from_before(const caffe::NetSpec& net, std::size_t first,
                                                    std::size_t last) {
  std::map<std::string, std::size_t> readers;
  std::set<std::string> written;
  for (std::size_t layer = first; layer <= last; ++layer) {
    const caffe::LayerParameter& param = net.layers[layer].param;
    for (const std::string& name : param.bottom()) {
      if (!written.contains(name)) readers.emplace(name, layer);
    }
    written.insert(param.top().begin(), param.top().end());
  }
  return readers;
}

NetRequest request_for_range(const engine::Replica& replica, std::size_t index, std::size_t first,
                             std::size_t last, const TopValues& given) {
  NetRequest request{.inputs = engine::input_shapes(replica, index, given)};
  const std::size_t layers = replica.model.specs[index].layers.size();
  if (first == 0 && last + 1 == layers) return request;
  for (std::size_t layer = 0; layer < layers; ++layer)
    request.layers.push_back(layer >= first && layer <= last);
  std::erase_if(request.inputs,
                [&](const auto& input) { return !request.runs(input.first.layer); });
  for (const auto& [top, blob] : given) request.inputs[top] = blob->shape;
  return request;
}

Shape Passes::shape(const std::string& blob) {
  if (given_.contains(blob)) return given_[blob]->shape;
  const TopId top = caffe::top_named(spec(), blob);
  if (inputs_.contains(top)) return inputs_[top]->shape;
  if (!shaped_)
    shaped_ = replica_.model.rebuild(0, {.inputs = engine::input_shapes(replica_, 0, inputs_)});
  const caffe::NetGraph::Top* found = shaped_->top(top);
  return found == nullptr ? Shape{} : found->shape;  // A metric is one value.
}

void Passes::set_input(const std::string& blob, Blob values) {
  // Later layers may work in place on an input.
  TopId top = caffe::top_named(spec(), blob);
  while (const std::optional<TopId> earlier = caffe::find_top(spec(), blob, top.layer))
    top = *earlier;
  const Role role = spec().layers[top.layer].role();
  Values shared = std::make_shared<const Blob>(std::move(values));
  if (role != Role::input && role != Role::source && !spec().layers[top.layer].feeds_from_host()) {
    given_[blob] = std::move(shared);
    return;
  }
  fresh_inputs_[blob] = top;
  Values& input = inputs_[top];
  if (!input || input->shape != shared->shape) shaped_.reset();
  input = std::move(shared);
}

TopValues Passes::blobs_before(std::size_t first) {
  const std::map<std::string, TopId> fresh_inputs = std::exchange(fresh_inputs_, {});
  TopValues blobs;
  for (const auto& [name, reader] : read_from_before(spec(), first, spec().layers.size() - 1)) {
    const TopId top = caffe::top_named(spec(), name, first);
    if (given_.contains(name)) {
      blobs[top] = given_[name];
    } else if (fresh_inputs.contains(name)) {  // Even behind a layer that works on it in place.
      blobs[top] = inputs_[fresh_inputs.at(name)];
    } else if (inputs_.contains(top)) {
      blobs[top] = inputs_[top];
    } else if (last_ && last_->earlier.contains(top)) {
      blobs[top] = last_->earlier[top];
    } else if (last_ && last_graph().top(top) != nullptr) {
      blobs[top] = values_of(top);
    }
  }
  return blobs;
}

TopValues Passes::inputs_of_range(const TopValues& earlier, std::size_t first,
                                  std::size_t last) const {
  TopValues blobs(inputs_.lower_bound({first, 0}), inputs_.lower_bound({last + 1, 0}));
  for (const auto& [name, reader] : read_from_before(spec(), first, last)) {
    const auto found = earlier.find(caffe::top_named(spec(), name, first));
    if (found == earlier.end()) {
      spec().layers[reader].fail(
          "", "its bottom \"{}\" has no values; set them, or run the layers before it", name);
    }
    blobs.insert(*found);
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
  LastPass pass{last + 1, blobs_before(first)};
  for (const auto& [name, blob] : std::exchange(given_, {})) {
    if (read_from_before(spec(), first, last).contains(name)) continue;
    fail(
        "the blob \"{}\" was set, but these layers would not read those values; start `forward` at "
        "a layer that reads it",
        name);
  }
  TopValues given = inputs_of_range(pass.earlier, first, last);
  NetRequest request = request_for_range(replica_, 0, first, last, given);
  for (const TopId top : among(kept_values_, request)) request.fetched.push_back({top});

  const bool continues = last_ && first >= last_->end;
  last_.reset();
  if (!net_) net_.emplace(replica_);
  engine::PassResult result = net_->forward(request, std::move(given), continues);

  pass.pass = net_->take_last_pass();
  for (const backend::OutputValues& output : result.outputs) {
    const TopId top = caffe::top_named(spec(), output.name, pass.end);
    pass.values[top] = std::make_shared<const Blob>(
        Blob{result.plan->net.top(top)->shape, {output.values.begin(), output.values.end()}});
  }
  for (std::size_t i = 0; i < request.fetched.size(); ++i)
    pass.values[request.fetched[i].top] =
        std::make_shared<const Blob>(std::move(result.fetched[i]));
  last_ = std::move(pass);
  return result.loss;
}

Passes::LastPass& Passes::last_pass() {
  if (!last_) fail("no forward pass has run yet; call `forward` first");
  return *last_;
}

TopId Passes::last_top(const std::string& blob) {
  const caffe::NetGraph& net = last_graph();
  const std::optional<TopId> top = caffe::find_top(spec(), blob, last_->end);
  if (top && net.top(*top) != nullptr) return *top;
  const bool is_metric = spec().layers[caffe::top_named(spec(), blob).layer].role() == Role::metric;
  fail("the blob \"{}\" is {}", blob,
       is_metric ? "a metric, which has a value only after a whole test"
                 : "not computed by the layers that ran in the last pass");
}

const Passes::Values& Passes::values_of(TopId top) {
  if (!last_->values.contains(top)) {
    NetRequest request = last_->pass->request;
    engine::bypass_host_layers(spec(), *last_->pass, request);
    request.fetched = {{top}};
    last_->values[top] = std::make_shared<const Blob>(
        std::move(net_->repeat(*last_->pass, request).fetched.front()));
    kept_values_.insert(top);
  }
  return last_->values[top];
}

void Passes::set_gradient(const std::string& blob, std::vector<float> values) {
  const TopId top = last_top(blob);
  const Shape& shape = last_graph().top(top)->shape;
  if (std::ssize(values) != element_count(shape))
    fail("the gradient has {} values, but the blob \"{}\" has shape {}", values.size(), blob,
         to_string(shape));
  last_->next_seeds[top] = std::make_shared<const Blob>(Blob{shape, std::move(values)});
}

void Passes::backward() {
  LastPass& pass = last_pass();
  pass.seeds = std::exchange(pass.next_seeds, {});
  pass.gradients.clear();
  pass.parameter_gradients.clear();
  // The first time, it is not yet known which gradients are wanted.
  if (!kept_gradients_.empty() || keeps_parameter_gradients_) fetch_gradients();
}

void Passes::fetch_gradients() {
  LastPass& pass = last_pass();
  if (!pass.seeds) fail("there are no gradients; call `backward` after `forward`");
  NetRequest request = pass.pass->request;
  for (const auto& [top, values] : *pass.seeds) request.given_gradients.push_back(top);
  request.fetched_gradients = among(kept_gradients_, request);
  for (const compiler::Graph::ParameterUse& use : last_graph().graph.parameters) {
    if (keeps_parameter_gradients_) request.fetched_parameter_gradients.push_back(use.parameter);
  }
  std::vector<Blob> fetched = net_->repeat(*pass.pass, request, *pass.seeds).fetched;
  auto next = fetched.begin();
  for (const TopId top : request.fetched_gradients) pass.gradients[top] = std::move(*next++);
  for (const compiler::ParameterId id : request.fetched_parameter_gradients)
    pass.parameter_gradients[id] = std::move(*next++);
}

const Blob& Passes::gradient(const std::string& blob) {
  // As in Caffe, after layers that work in place, the gradient is that of the blob's first values.
  TopId top = last_top(blob);
  for (std::optional<TopId> earlier; (earlier = caffe::find_top(spec(), blob, top.layer)) &&
                                     last_graph().top(*earlier) != nullptr;)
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
