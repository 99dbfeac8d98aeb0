#include "api/passes.hpp"

#include <algorithm>
#include <utility>

namespace learner::api {

using caffe::Blob;
using caffe::NetRequest;
using caffe::Role;
using caffe::TopId;

namespace {

constexpr auto kWeights = backend::State::Part::weights;

// The blobs that the layers from `first` to `last` read from earlier ones, each with its first
// reader.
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

}  // namespace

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
  fresh_inputs_[blob] = top;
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

void Passes::set_parameter(compiler::ParameterId id, std::vector<float> values) {
  backend::State& state = replica_.state;
  const bool can_repeat = last_ && last_->parameter_version == state.version();
  if (can_repeat && !last_->parameters.contains(id))
    last_->parameters[id] = state.read(kWeights, id);
  state.write(backend::State::Part::average, id, values);
  state.write(kWeights, id, std::move(values));
  if (can_repeat) last_->parameter_version = state.version();
}

Passes::Blobs Passes::blobs_before(std::size_t first) {
  const bool can_repeat = last_ && last_->parameter_version == replica_.state.version();
  const std::map<std::string, TopId> fresh_inputs = std::exchange(fresh_inputs_, {});
  Blobs blobs;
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
    } else if (last_ && last_->plan->net.top(top) != nullptr &&
               (can_repeat || last_->values.contains(top))) {
      blobs[top] = values_of(top);
    }
  }
  return blobs;
}

Passes::Blobs Passes::inputs_of_range(const Blobs& earlier, std::size_t first,
                                      std::size_t last) const {
  Blobs blobs;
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
  const std::size_t layers = spec().layers.size();
  LastPass pass{
      .request = {.inputs = input_shapes()}, .end = last + 1, .earlier = blobs_before(first)};
  for (const auto& [name, blob] : std::exchange(given_, {})) {
    if (read_from_before(spec(), first, last).contains(name)) continue;
    fail(
        "the blob \"{}\" was set, but these layers would not read those values; start `forward` at "
        "a layer that reads it",
        name);
  }
  Blobs before = inputs_of_range(pass.earlier, first, last);
  NetRequest& request = pass.request;
  if (first > 0 || pass.end < layers) {
    for (std::size_t layer = 0; layer < layers; ++layer)
      request.layers.push_back(layer >= first && layer <= last);
    std::erase_if(request.inputs,
                  [&](const auto& input) { return !request.runs(input.first.layer); });
  }
  for (const auto& [top, blob] : before) request.inputs[top] = blob.shape;
  for (const TopId top : among(kept_values_, request)) request.fetched.push_back({top});

  const bool continues = last_ && first >= last_->end;
  last_.reset();
  if (!net_) net_.emplace(replica_);
  net_->reshape({request});
  for (const auto& [top, blob] : inputs_) net_->set_input(top, blob.values);
  for (auto& [top, blob] : before) net_->set_input(top, std::move(blob.values));
  engine::PassResult result = run(continues, pass);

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

engine::PassResult Passes::run(bool continues, LastPass& pass) {
  const std::vector<std::size_t> owners = net_->plan().net.recurrent_layers;
  std::map<std::size_t, std::size_t> taken;
  for (const std::size_t layer : owners) {
    std::vector<std::vector<float>>& parts = recurrent_state_[layer];
    if (taken[layer] == parts.size()) parts.emplace_back();
    pass.recurrent_state.push_back(parts[taken[layer]++]);
  }
  net_->set_recurrent_state(pass.recurrent_state);
  pass.parameter_version = replica_.state.version();

  const bool reads_records = !net_->plan().sources.empty();
  if (continues && (has_records_ || !reads_records)) {
    net_->repeat_pass();
  } else {
    has_records_ = reads_records;
    net_->enqueue_pass();
  }
  engine::PassResult result = net_->take_result();

  std::vector<std::vector<float>> parts = net_->recurrent_state();
  for (std::size_t i = owners.size(); i-- > 0;)
    recurrent_state_[owners[i]][--taken[owners[i]]] = std::move(parts[i]);
  return result;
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
    fail(
        "a solver or a weights file has changed the parameters since the last pass; call `forward` "
        "again");
  net_->reshape({request});
  net_->set_recurrent_state(last_->recurrent_state);
  const auto swap_parameters = [&] {
    for (auto& [id, values] : last_->parameters)
      replica_.state.write(kWeights, id, std::exchange(values, replica_.state.read(kWeights, id)));
    last_->parameter_version = replica_.state.version();
  };
  swap_parameters();
  try {
    net_->repeat_pass();
    std::vector<Blob> fetched = net_->take_result().fetched;
    swap_parameters();
    return fetched;
  } catch (const Error&) {
    swap_parameters();
    throw;
  }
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
