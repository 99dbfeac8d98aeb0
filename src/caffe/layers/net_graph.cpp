#include "caffe/layers/net_graph.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.hpp"
#include "caffe/layers/layer.hpp"
#include "compiler/ops/elementwise.hpp"
#include "compiler/ops/layout.hpp"
#include "compiler/ops/repeat.hpp"

namespace learner {
namespace {

// Gives layers their bottoms, and keeps track of the names and loss weights of their tops.
class Wiring {
 public:
  explicit Wiring(NetGraph& net) : net_(net) {}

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
      tensors.push_back(propagates ? blob.tensor : ops::stop_gradient(net_.graph, blob.tensor));
      if (net_.settings.debug_info()) tensors.back() = ops::branch(net_.graph, tensors.back());
    }
    return tensors;
  }

  void name_tops(const Layer& layer, const std::vector<bool>& by_sample, bool is_loss) {
    const caffe::LayerParameter& param = layer.param();
    const std::vector<TensorId>& tops = layer.tops();
    if (net_.layers.back().metric) return name_figures(param);
    if (!param.loss_weight().empty() && param.loss_weight_size() != std::ssize(tops)) {
      Layer::fail("loss_weight", "it has {} loss_weight values for {} tops",
                  param.loss_weight_size(), tops.size());
    }
    for (int i = 0; i < std::ssize(tops); ++i) {
      const float default_weight = is_loss && i == 0 ? 1 : 0;
      const float weight = param.loss_weight().empty() ? default_weight : param.loss_weight(i);
      if (weight != 0) {
        const TensorId sum = ops::total(net_.graph, tops[i]);
        add_loss(by_sample[i] ? layer.over_ranks(sum, ops::OverRanks::Kind::times_parts) : sum,
                 weight);
      }
      if (i >= param.top_size()) continue;  // A loss layer need not name its top.
      const std::string& name = param.top(i);
      const bool in_place = i < param.bottom_size() && param.bottom(i) == name;
      if (!in_place) check_is_new(param, i);
      blobs_[name] = {tops[i], weight, false};
      net_.tops.push_back({name, net_.layers.size() - 1, net_.graph[tops[i]].shape, tops[i]});
    }
  }

  // Caffe numbers outputs in the order of their names, as the map does.
  void declare_outputs() {
    net_.graph.label = {"outputs"};
    for (const auto& [name, blob] : blobs_) {
      if (blob.is_consumed) continue;
      net_.graph.outputs.push_back(
          {name, ops::to_layout(net_.graph, blob.tensor, Layout::plain), blob.loss_weight});
    }
  }

 private:
  struct Named {
    TensorId tensor;
    float loss_weight;
    bool is_consumed;
  };

  void check_is_new(const caffe::LayerParameter& param, int top) const {
    const std::string& name = param.top(top);
    if (blobs_.contains(name) || figures_.contains(name))
      Layer::fail(indexed("top", top), "the top \"{}\" already exists; give it another name", name);
  }

  void name_figures(const caffe::LayerParameter& param) {
    if (!param.loss_weight().empty()) Layer::fail("loss_weight", "a metric has no loss_weight");
    for (int i = 0; i < param.top_size(); ++i) {
      check_is_new(param, i);
      figures_.insert(param.top(i));
    }
  }

  Named& find(const caffe::LayerParameter& param, int bottom) {
    const std::string& name = param.bottom(bottom);
    if (const auto found = blobs_.find(name); found != blobs_.end()) return found->second;
    if (figures_.contains(name))
      Layer::fail(indexed("bottom", bottom), "\"{}\" is a metric, which no layer can read", name);
    std::vector<std::string> known;
    known.reserve(blobs_.size());
    for (const auto& entry : blobs_) known.push_back(entry.first);
    Layer::fail(indexed("bottom", bottom),
                "the bottom \"{}\" is not the top of an earlier layer in phase {}{}", name,
                caffe::Phase_Name(param.phase()), did_you_mean(name, known));
  }

  void add_loss(TensorId sum, float weight) {
    Graph& graph = net_.graph;
    graph.objective = graph.objective == TensorId::none
                          ? ops::linear(graph, sum, weight)
                          : ops::add(graph, graph.objective, sum, 1, weight);
  }

  NetGraph& net_;
  std::map<std::string, Named> blobs_;
  std::set<std::string> figures_;  // The tops of metrics.
};

void check_count(const char* what, int count, LayerType::Count allowed) {
  if (count >= allowed.least && count <= allowed.most) return;
  std::string wanted = fmt::format("{} to {}", allowed.least, allowed.most);
  if (allowed.least == allowed.most) wanted = std::to_string(allowed.least);
  if (allowed.most == LayerType::kAny) wanted = fmt::format("at least {}", allowed.least);
  Layer::fail(what, "it has {}, but its type takes {}", counted(count, what), wanted);
}

void add_probes(const NetContext& context, const Layer& layer) {
  const std::vector<ParameterId>& parameters = context.net.layers.back().parameters;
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

// A loss weight on a top with samples makes their sum a loss.
std::vector<bool> note_samples(NetContext& context, const Layer& layer) {
  const caffe::LayerParameter& param = layer.param();
  const bool reads_samples =
      param.bottom().empty()
          ? context.net.layers.back().parameters.empty()
          : context.net.layers.back().samples != NetGraph::Samples::unread &&
                std::ranges::any_of(param.bottom(), [&](const std::string& name) {
                  return layer.has_samples(name);
                });
  std::vector<bool> by_sample;
  for (int i = 0; i < std::ssize(layer.tops()); ++i) {
    by_sample.push_back(reads_samples && !layer.graph()[layer.tops()[i]].shape.empty());
    if (i >= param.top_size()) continue;
    if (by_sample.back()) context.by_sample.insert(param.top(i));
    if (!by_sample.back()) context.by_sample.erase(param.top(i));
    context.of_batch.erase(param.top(i));
    if (reads_samples && !by_sample.back() && !param.bottom().empty())
      context.of_batch.insert(param.top(i));
  }
  return by_sample;
}

void add_layer(NetContext& context, Wiring& wiring) {
  const caffe::LayerParameter& param = context.net.layers.back().spec.param;
  const LayerType& type = find_layer_type(param.type());
  check_count("bottom", param.bottom_size(), type.bottoms);
  check_count("top", param.top_size(), type.tops);
  if (!param.blobs().empty()) {
    Layer::fail("blobs", "blobs inside a prototxt are not supported; give them with --weights");
  }
  context.net.graph.label = {param.name()};
  std::vector<TensorId> bottoms = wiring.bottoms(param);
  // A function of such a value, as a Dice loss is, differs from the mean of each rank's.
  for (int i = 0; i < param.bottom_size() && param.phase() == caffe::TRAIN; ++i) {
    if (context.of_batch.contains(param.bottom(i)))
      bottoms[i] = ops::over_ranks(context.net.graph, bottoms[i], ops::OverRanks::Kind::mean);
  }
  Layer layer(context, std::move(bottoms));
  if (type.is_loss) layer.treats_samples(NetGraph::Samples::averaged);
  type.emit(layer);
  layer.check_blob_count();
  if (!context.net.layers.back().parameters.empty())
    context.net.blob_layers.emplace(param.name(), context.net.layers.size() - 1);
  if (context.net.settings.debug_info()) add_probes(context, layer);
  wiring.name_tops(layer, note_samples(context, layer), type.is_loss);
}

// What a blob holds. A layer has the last of these that any of its bottoms has.
enum class Content { without_samples, by_sample, mean };

class CouplingFinder {
 public:
  CouplingFinder(const NetGraph& whole, const NetGraph& slice) : whole_(whole), slice_(slice) {
    for (const Node& node : whole.graph.nodes) {
      if (std::ranges::count(node.inputs, whole.graph.pass_values) > 0)
        drawing_.insert(node.label.layer);
    }
  }

  // Layers are checked in order. The text follows the layer's name.
  const char* complaint_about(std::size_t index) {
    const NetGraph::Layer& layer = whole_.layers[index];
    const caffe::LayerParameter& param = layer.spec.param;
    Content given = Content::without_samples;
    for (const std::string& bottom : param.bottom()) given = std::max(given, contents_[bottom]);
    if (layer.samples == NetGraph::Samples::unread) given = Content::without_samples;
    if (given == Content::mean && param.type() != "Silence") return "reads a mean over the batch";
    const bool has_samples = given == Content::by_sample;
    if (layer.samples >= NetGraph::Samples::coupled) return kCouples;

    for (int i = 0; i < param.top_size(); ++i, ++top_) {
      const Shape& shape = whole_.tops[top_].shape;
      const bool is_mean = has_samples && layer.samples == NetGraph::Samples::averaged && i == 0;
      Content& content = contents_[param.top(i)];
      if (is_sliced(shape, slice_.tops[top_].shape)) {
        if (i < param.loss_weight_size() && param.loss_weight(i) != 0)
          return "adds its samples to the loss";
        content = Content::by_sample;
      } else if (shape != slice_.tops[top_].shape || has_samples != is_mean) {
        return kCouples;
      } else if (!is_mean && drawing_.contains(param.name())) {
        return "may draw other values for each slice";
      } else {
        content = is_mean ? Content::mean : Content::without_samples;
      }
    }
    return nullptr;
  }

 private:
  static constexpr const char* kCouples = "couples its samples";

  bool is_sliced(const Shape& whole, Shape slice) const {
    if (!slice.empty()) slice[0] *= whole_.graph.batch / slice_.graph.batch;
    return !slice.empty() && slice == whole;
  }

  const NetGraph& whole_;
  const NetGraph& slice_;
  std::set<std::string> drawing_;
  std::map<std::string, Content> contents_;
  std::size_t top_ = 0;
};

}  // namespace

std::vector<const NetGraph::Layer*> NetGraph::layers_with_blobs(
    const std::string& layer_name) const {
  std::vector<const Layer*> found;
  const auto [first, end] = blob_layers.equal_range(layer_name);
  for (auto entry = first; entry != end; ++entry) found.push_back(&layers[entry->second]);
  return found;
}

NetGraph build_net(const NetSpec& spec, const DescribeData& describe_data, ParameterTable& table,
                   const NetGraph* owner) {
  NetGraph net;
  net.name = spec.name;
  net.origin = spec.origin;
  net.settings = spec.settings;
  net.graph.batch = batch_size(spec);
  NetContext context{.net = net, .table = table, .owner = owner, .describe_data = describe_data};
  Wiring wiring(net);
  for (const LayerSpec& layer : spec.layers) {
    net.layers.push_back({layer});
    try {
      add_layer(context, wiring);
    } catch (const FieldError& error) {
      layer.fail(error.field, "{}", error.what());
    } catch (const BlobTooLarge& error) {
      fail<BlobTooLarge>("{}: {}", layer.where(), error.what());
    } catch (const Error& error) {
      layer.fail("", "{}", error.what());
    }
  }
  wiring.declare_outputs();
  return net;
}

std::optional<std::string> find_coupling(const NetGraph& whole, const NetGraph& slice) {
  if (whole.settings.debug_info()) return "debug_info describes whole batches";
  CouplingFinder finder(whole, slice);
  for (std::size_t i = 0; i < whole.layers.size(); ++i) {
    if (const char* complaint = finder.complaint_about(i))
      return fmt::format("layer \"{}\" {}", whole.layers[i].spec.param.name(), complaint);
  }
  for (std::size_t i = 0; i < whole.graph.outputs.size(); ++i) {
    const Graph::Output& output = whole.graph.outputs[i];
    if (output.is_recorded) return "HDF5Output writes whole batches";
    if (whole.graph[output.tensor].shape != slice.graph[slice.graph.outputs[i].tensor].shape)
      return fmt::format("the output \"{}\" has values for each sample", output.name);
  }
  return std::nullopt;
}

}  // namespace learner
