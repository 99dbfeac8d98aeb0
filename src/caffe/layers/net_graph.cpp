#include "caffe/layers/net_graph.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "caffe/layers/layer.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/lookup.hpp"
#include "compiler/ops/repeat.hpp"
#include "compiler/ops/softmax.hpp"
#include "compiler/ops/unary.hpp"

namespace learner::caffe {
namespace {

void check_count(const char* what, int count, LayerType::Count allowed) {
  if (count >= allowed.least && count <= allowed.most) return;
  std::string wanted = fmt::format("{} to {}", allowed.least, allowed.most);
  if (allowed.least == allowed.most) wanted = std::to_string(allowed.least);
  if (allowed.most == LayerType::kAny) wanted = fmt::format("at least {}", allowed.least);
  Layer::fail(what, "it has {}, but its type takes {}", counted(count, what), wanted);
}

// A loss would take the larger label for the whole truth.
void check_mixed_labels(const Layer& layer, const LayerType& type) {
  if (type.takes_mixed_labels || type.role > Role::loss) return;
  for (int i = 0; i < layer.param().bottom_size(); ++i) {
    if (!layer.mix_behind(i)) continue;
    Layer::fail(indexed("bottom", i),
                "\"{}\" has the labels of mixup or cutmix, which only SoftmaxWithLoss can train on",
                layer.param().bottom(i));
  }
}

void add_probes(const NetContext& context, const Layer& layer) {
  const std::vector<compiler::ParameterId>& parameters = context.net.layers.back().parameters;
  using Kind = Graph::Probe::Kind;
  const caffe::LayerParameter& param = layer.param();
  Graph& graph = layer.graph();
  for (int i = 0; i < param.bottom_size(); ++i)
    graph.probes.push_back({Kind::bottom, param.name(), param.bottom(i), layer.bottom(i)});
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    graph.probes.push_back({Kind::parameter, param.name(), std::to_string(i),
                            context.parameter_tensors.at(parameters[i])});
  }
  for (int i = 0; i < std::min<Index>(param.top_size(), std::ssize(layer.tops())); ++i)
    graph.probes.push_back({Kind::top, param.name(), param.top(i), layer.tops()[i]});
}

// Puts the layer's file, line and name before the message of any Error that leaves `action`.
template <class Action>
void within_layer(const LayerSpec& layer, const Action& action) {
  try {
    action();
  } catch (const FieldError& error) {
    layer.fail(error.field, "{}", error.what());
  } catch (const BlobTooLarge& error) {
    fail<BlobTooLarge>("{}: {}", layer.where(), error.what());
  } catch (const Error& error) {
    layer.fail("", "{}", error.what());
  }
}

TensorId fetched_values(Graph& graph, TensorId x, const Fetch& fetch) {
  if (fetch.kind == Fetch::Kind::values) return x;
  if (fetch.kind == Fetch::Kind::sigmoid)
    return ops::unary(graph, x, {ops::UnaryOp::Kind::sigmoid});
  const std::size_t axis = canonical_axis(graph[x].shape, fetch.axis);
  if (fetch.kind == Fetch::Kind::argmax) return ops::largest(graph, x, axis, 1).positions;
  return ops::reshape(graph, ops::softmax(graph, ops::axes_as_channels(graph, x, axis, axis + 1)),
                      graph[x].shape);
}

// Calls each layer's function with its bottoms, and keeps track of the names of their tops.
class NetBuilder {
 public:
  explicit NetBuilder(NetContext context) : context_(std::move(context)) {}

  void build(const NetSpec& spec) {
    net_.name = spec.name;
    net_.origin = spec.origin;
    net_.settings = spec.settings;
    if (request_.has_probes || !request_.has_outputs || !request_.lists_outputs)
      net_.settings.set_debug_info(request_.has_probes);
    graph_.batch = batch_of(spec);
    for (const BottomId id : request_.fetched_bottom_gradients) watched_[id] = TensorId::none;
    for (const LayerSpec& layer : spec.layers) {
      net_.layers.push_back({layer, request_.computes(net_.layers.size(), layer)});
      within_layer(layer, [&] { add_layer(); });
    }
    graph_.label = {"outputs"};
    if (request_.has_outputs && request_.lists_outputs) declare_outputs();
    declare_fetches();
    declare_gradients();
  }

 private:
  struct Named {
    TensorId tensor;
    float loss_weight;
    bool is_consumed;
  };

  bool is_given(TopId id) const { return request_.inputs.contains(id); }

  // The file's batch size, unless all samples come from the caller.
  Index batch_of(const NetSpec& spec) const {
    for (std::size_t i = 0; i < spec.layers.size(); ++i) {
      if (spec.layers[i].role() == Role::source && request_.computes(i, spec.layers[i]))
        return batch_size(spec);
    }
    if (request_.inputs.empty() || request_.inputs.begin()->second.empty()) return batch_size(spec);
    return request_.inputs.begin()->second.front();
  }

  void add_layer() {
    const NetGraph::Layer& own = net_.layers.back();
    const caffe::LayerParameter& param = own.spec.param;
    if (!own.runs) {
      for (int i = 0; i < param.top_size(); ++i) blobs_.erase(param.top(i));
      for (int i = 0; i < param.top_size(); ++i) {
        if (is_given(top_id(i))) name_top(i, with_own_gradient(i, given_top(i)), 0);
      }
      return;
    }
    const LayerType& type = known_layer_type(param.type());
    check_count("bottom", param.bottom_size(), type.bottoms);
    check_count("top", param.top_size(), type.tops);
    if (!param.blobs().empty())
      Layer::fail("blobs", "blobs inside a prototxt are not supported; give them with --weights");
    graph_.label = {param.name()};
    if (param.forward_type() != caffe::FLOAT16 || param.backward_type() != caffe::FLOAT16)
      graph_.fp32_layers.insert(param.name());
    Layer layer(context_, bottoms(param));
    if (type.role == Role::loss) layer.treats_samples(NetGraph::SampleUse::averaged);
    check_mixed_labels(layer, type);
    type.emit(layer);
    layer.check_blob_count();
    net_.recurrent_layers.resize(graph_.recurrent_state.size(), net_.layers.size() - 1);
    if (!own.parameters.empty()) net_.blob_layers.emplace(param.name(), net_.layers.size() - 1);
    if (net_.settings.debug_info()) add_probes(context_, layer);
    own.metric ? name_metrics(param) : name_tops(layer);
  }

  std::vector<TensorId> bottoms(const caffe::LayerParameter& param) {
    const int stops = param.propagate_down_size();
    if (stops != 0 && stops != param.bottom_size()) {
      Layer::fail("propagate_down", "it has {} propagate_down values for {} bottoms", stops,
                  param.bottom_size());
    }
    std::vector<TensorId> tensors;
    for (int i = 0; i < param.bottom_size(); ++i) {
      Named& blob = find(param, i);
      blob.is_consumed = true;
      const bool propagates =
          stops == 0 || param.propagate_down(i) || net_.settings.force_backward();
      TensorId x = propagates ? blob.tensor : ops::stop_gradient(graph_, blob.tensor);
      if (net_.settings.debug_info()) x = ops::branch(graph_, x);
      if (const BottomId id{net_.layers.size() - 1, i}; watched_.contains(id))
        x = watched_[id] = ops::branch(graph_, x);
      // A function of a whole batch's value, such as a Dice loss, differs from the mean of that
      // function over the ranks.
      if (param.phase() == caffe::TRAIN && graph_[x].shape.empty() &&
          graph_[x].samples != compiler::Samples{}) {
        x = ops::over_ranks(graph_, x, ops::OverRanks::Kind::mean);
        graph_[x].samples = {};
      }
      tensors.push_back(x);
    }
    return tensors;
  }

  Named& find(const caffe::LayerParameter& param, int bottom) {
    const std::string& name = param.bottom(bottom);
    if (const auto found = blobs_.find(name); found != blobs_.end()) return found->second;
    if (metrics_.contains(name))
      Layer::fail(indexed("bottom", bottom), "\"{}\" is a metric, which no layer can read", name);
    std::vector<std::string> known;
    known.reserve(blobs_.size());
    for (const auto& entry : blobs_) known.push_back(entry.first);
    Layer::fail(indexed("bottom", bottom),
                "the bottom \"{}\" is not the top of an earlier layer in phase {}{}", name,
                caffe::Phase_Name(param.phase()), did_you_mean(name, known));
  }

  TopId top_id(int index) const { return {net_.layers.size() - 1, index}; }

  TensorId given_top(int index) {
    const auto [entry, is_new] = net_.inputs.try_emplace(top_id(index));
    if (!is_new) return entry->second;
    const Shape& shape = request_.inputs.at(top_id(index));
    const bool has_batch = !shape.empty() && shape[0] == graph_.batch;
    return entry->second = has_batch ? graph_.add_batch_input(shape) : graph_.add_input(shape);
  }

  // Zeros, through which x gets a gradient.
  TensorId only_gradient(TensorId x) {
    return ops::add(graph_, x, ops::stop_gradient(graph_, x), 1, -1);
  }

  TensorId maybe_pinned(int index, TensorId top) {
    if (!request_.pinned.contains(top_id(index))) return top;
    const TensorId given = net_.inputs[top_id(index)] = graph_.add_input(Shape(graph_[top].shape));
    graph_[given].samples = graph_[top].samples;
    return ops::add(graph_, only_gradient(top), given, 1, 1);
  }

  void name_tops(const Layer& layer) {
    const caffe::LayerParameter& param = layer.param();
    const std::vector<TensorId>& tops = layer.tops();
    if (!param.loss_weight().empty() && param.loss_weight_size() != std::ssize(tops)) {
      Layer::fail("loss_weight", "it has {} loss_weight values for {} tops",
                  param.loss_weight_size(), tops.size());
    }
    for (int i = 0; i < std::ssize(tops); ++i) {
      const TensorId top =
          with_own_gradient(i, is_given(top_id(i)) ? given_top(i) : maybe_pinned(i, tops[i]));
      const float default_weight = layer.spec().role() == Role::loss && i == 0 ? 1 : 0;
      const float weight = param.loss_weight().empty() ? default_weight : param.loss_weight(i);
      if (weight != 0 && request_.has_outputs) {
        // A loss weight on a top with samples makes their sum a loss.
        const bool has_samples =
            graph_[top].samples != compiler::Samples{} && !graph_[top].shape.empty();
        const bool is_replaced = request_.replaces_loss_weights && i < param.top_size();
        const TensorId sum =
            ops::total(graph_, is_replaced ? ops::stop_gradient(graph_, top) : top);
        add_loss(has_samples ? layer.over_ranks(sum, ops::OverRanks::Kind::times_parts) : sum,
                 weight);
      }
      if (i >= param.top_size()) continue;  // A loss layer need not name its top.
      const bool in_place = i < param.bottom_size() && param.bottom(i) == param.top(i);
      if (!in_place) check_is_new(param, i);
      name_top(i, top, weight);
    }
  }

  // A fetched gradient is that of the top's own readers and loss weight, even if the layer only
  // passed a bottom on.
  TensorId with_own_gradient(int index, TensorId top) {
    const bool is_fetched = std::ranges::count(request_.fetched_gradients, top_id(index)) > 0;
    return is_fetched ? ops::branch(graph_, top) : top;
  }

  void name_top(int index, TensorId tensor, float loss_weight) {
    const std::string& name = net_.layers.back().spec.param.top(index);
    blobs_[name] = {tensor, loss_weight, !request_.runs(net_.layers.size() - 1)};
    net_.tops.push_back({name, top_id(index), graph_[tensor].shape, tensor});
  }

  void name_metrics(const caffe::LayerParameter& param) {
    if (!param.loss_weight().empty())
      Layer::fail("loss_weight", "a metric cannot have a loss_weight");
    for (int i = 0; i < param.top_size(); ++i) {
      check_is_new(param, i);
      metrics_.insert(param.top(i));
    }
  }

  void check_is_new(const caffe::LayerParameter& param, int top) const {
    const std::string& name = param.top(top);
    if (blobs_.contains(name) || metrics_.contains(name))
      Layer::fail(indexed("top", top), "the top \"{}\" already exists; give it another name", name);
  }

  void add_loss(TensorId sum, float weight) {
    graph_.objective = graph_.objective == TensorId::none
                           ? ops::linear(graph_, sum, weight)
                           : ops::add(graph_, graph_.objective, sum, 1, weight);
  }

  // Caffe numbers outputs in the order of their names, as the map does.
  void declare_outputs() {
    for (const auto& [name, blob] : blobs_) {
      if (blob.is_consumed) continue;
      graph_.outputs.push_back(
          {name, ops::to_layout(graph_, blob.tensor, Layout::plain), blob.loss_weight});
    }
  }

  const NetGraph::Top& wanted_top(TopId id) const {
    if (const NetGraph::Top* top = net_.top(id)) return *top;
    const NetGraph::Layer& layer = net_.layers.at(id.layer);
    layer.spec.fail("", "its top \"{}\" {}", layer.spec.param.top(id.index),
                    layer.metric ? "is a metric, which has a value only after a whole test"
                                 : "is not computed by the layers that run");
  }

  void declare_fetches() {
    for (const Fetch& fetch : request_.fetched) {
      const NetGraph::Top& top = wanted_top(fetch.top);
      const LayerSpec& layer = net_.layers[fetch.top.layer].spec;
      graph_.label = {layer.param.name()};
      within_layer(layer,
                   [&] { add_fetched(top.name, fetched_values(graph_, top.tensor, fetch)); });
    }
    if (!request_.fetches_statistics) return;
    for (const Graph::RunningSum& sum : graph_.running_sums) add_fetched("statistics", sum.value);
  }

  void add_fetched(const std::string& name, TensorId tensor) {
    graph_.outputs.push_back({name, ops::to_layout(graph_, tensor, Layout::plain), 0, true});
    net_.fetched_shapes.push_back(graph_[tensor].shape);
  }

  void declare_gradients() {
    for (const TopId id : request_.given_gradients) {
      const NetGraph::Top& top = wanted_top(id);
      const TensorId gradient = net_.given_gradients[id] = graph_.add_input(top.shape);
      add_loss(ops::total(graph_, ops::multiply(graph_, only_gradient(top.tensor), gradient)), 1);
    }
    if (request_.needs_objective && net_.settings.force_backward() &&
        graph_.objective == TensorId::none) {
      for (const auto& [name, blob] : blobs_) {
        if (!blob.is_consumed) add_loss(ops::total(graph_, blob.tensor), 0);
      }
    }
    for (const TopId id : request_.fetched_gradients)
      graph_.differentiated.push_back(wanted_top(id).tensor);
    for (const BottomId id : request_.fetched_bottom_gradients)
      graph_.differentiated.push_back(watched_.at(id));
    for (const compiler::ParameterId id : request_.fetched_parameter_gradients)
      graph_.differentiated.push_back(context_.parameter_tensors.at(id));
    for (const TensorId id : graph_.differentiated) net_.fetched_shapes.push_back(graph_[id].shape);
  }

  NetContext context_;
  const NetRequest& request_ = context_.request;
  NetGraph& net_ = context_.net;
  Graph& graph_ = net_.graph;
  std::map<std::string, Named> blobs_;
  std::map<BottomId, TensorId> watched_;  // The bottoms whose gradients are fetched.
  std::set<std::string> metrics_;         // The names of their tops.
};

NetGraph build_graph(const NetSpec& spec, const DescribeData& describe_data,
                     compiler::ParameterTable& table, const NetGraph* owner, bool is_rebuild,
                     const NetRequest& request) {
  NetGraph net;
  NetBuilder builder({net, table, owner, is_rebuild, request, describe_data});
  if (request.batch == 0 || request.batch == batch_size(spec)) {
    builder.build(spec);
  } else {
    NetSpec resized = spec;
    set_batch_size(resized, static_cast<int>(request.batch));
    builder.build(resized);
  }
  return net;
}

}  // namespace

bool NetRequest::computes(std::size_t layer, const LayerSpec& spec) const {
  bool is_replaced = !spec.param.top().empty();
  for (int i = 0; i < spec.param.top_size(); ++i)
    is_replaced = is_replaced && inputs.contains({layer, i});
  return runs(layer) && !is_replaced;
}

const NetGraph::Top* NetGraph::top(TopId id) const {
  const auto found = std::ranges::lower_bound(tops, id, {}, &Top::id);
  return found != tops.end() && found->id == id ? &*found : nullptr;
}

std::vector<const NetGraph::Layer*> NetGraph::layers_with_blobs(
    const std::string& layer_name) const {
  std::vector<const Layer*> found;
  const auto [first, end] = blob_layers.equal_range(layer_name);
  for (auto entry = first; entry != end; ++entry) found.push_back(&layers[entry->second]);
  return found;
}

NetGraph build_net(const NetSpec& spec, const DescribeData& describe_data,
                   compiler::ParameterTable& table, const NetGraph* owner,
                   const NetRequest& request) {
  return build_graph(spec, describe_data, table, owner, false, request);
}

NetGraph rebuild_net(const NetSpec& spec, const DescribeData& describe_data,
                     compiler::ParameterTable table, const NetGraph& first,
                     const NetRequest& request) {
  return build_graph(spec, describe_data, table, &first, true, request);
}

}  // namespace learner::caffe
