#include "api/net_table.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace learner::api {
namespace {

using caffe::TopId;

class TableBuilder {
 public:
  TableBuilder(NetTable& table, const caffe::NetSpec& spec) : table_(table), spec_(spec) {
    std::map<std::string, TopId> newest;
    for (std::size_t layer = 0; layer < spec.layers.size(); ++layer) {
      const caffe::LayerParameter& param = spec.layers[layer].param;
      for (const std::string& name : param.bottom()) ++readers_[newest.at(name)];
      for (int i = 0; i < param.top_size(); ++i) newest[param.top(i)] = {layer, i};
    }
  }

  void add_layer(std::size_t index) {
    const caffe::LayerSpec& spec = spec_.layers[index];
    const caffe::LayerParameter& param = spec.param;
    NetTable::Layer layer{param.name(), param.type(), index};
    for (const std::string& name : param.bottom()) {
      std::vector<NetTable::Use>& offered = offered_.at(name);
      layer.bottoms.push_back(offered.back());
      unread_.erase(table_.blobs[offered.back().blob].name);
      if (offered.size() > 1) offered.pop_back();
    }
    for (int i = 0; i < param.top_size(); ++i) {
      const std::string& name = param.top(i);
      if (!blobs_.contains(name)) add_blob(name);
      layer.tops.push_back({blobs_[name], {index, i}});
      table_.blobs[blobs_[name]].last_top = {index, i};
      offered_[name] = {layer.tops.back()};
      unread_.insert(name);
      const float usual_weight = spec.role() == caffe::Role::loss && i == 0 ? 1 : 0;
      table_.blobs[blobs_[name]].loss_weight =
          i < param.loss_weight_size() ? param.loss_weight(i) : usual_weight;
      if (spec.role() == caffe::Role::input) table_.inputs.push_back(blobs_[name]);
    }
    table_.layers.push_back(layer);
    for (const NetTable::Use& top : layer.tops) add_split(param, top);
  }

  // In the order of their names.
  void list_outputs() {
    for (const std::string& name : unread_) table_.outputs.push_back(blobs_[name]);
  }

 private:
  std::size_t add_blob(const std::string& name, std::optional<std::size_t> source = {}) {
    table_.blobs.push_back({name, source.value_or(table_.blobs.size())});
    return blobs_[name] = table_.blobs.size() - 1;
  }

  // A loss weight counts as the first reader.
  void add_split(const caffe::LayerParameter& param, const NetTable::Use& top) {
    const int index = top.values.index;
    const int weights = index < param.loss_weight_size() && param.loss_weight(index) != 0 ? 1 : 0;
    const int count = readers_[top.values] + weights;
    if (count < 2) return;
    const std::string& name = param.top(index);
    NetTable::Layer split{fmt::format("{}_{}_{}_split", name, param.name(), index), "Split",
                          top.values.layer, true};
    split.bottoms = {top};
    unread_.erase(name);
    for (int i = 0; i < count; ++i) {
      split.tops.push_back({add_blob(fmt::format("{}_{}", split.name, i), top.blob), top.values});
      unread_.insert(table_.blobs.back().name);
    }
    if (weights > 0)
      std::swap(table_.blobs[top.blob].loss_weight, table_.blobs[split.tops[0].blob].loss_weight);
    offered_[name] = {split.tops.rbegin(), split.tops.rend() - weights};
    table_.layers.push_back(std::move(split));
  }

  NetTable& table_;
  const caffe::NetSpec& spec_;
  std::map<TopId, int> readers_;
  std::map<std::string, std::size_t> blobs_;
  // For each name, what its next readers get, from the last to the first.
  std::map<std::string, std::vector<NetTable::Use>> offered_;
  std::set<std::string> unread_;
};

// A layer needs backward if a parameter that learns is in it or before it, and a loss is behind it.
void mark_backward(NetTable& table, const engine::Model& model, std::size_t index) {
  const caffe::NetGraph& net = model.nets[index].net;
  const bool is_forced = net.settings.force_backward();
  const auto learns = [&](compiler::ParameterId id) {
    return model.table.parameters[id].rate_multiplier != 0;
  };
  std::vector<bool> needs(table.blobs.size());
  for (NetTable::Layer& layer : table.layers) {
    const caffe::NetGraph::Layer& own = net.layers[layer.index];
    const auto& stops = own.spec.param.propagate_down();
    layer.needs_backward = !layer.is_split && std::ranges::any_of(own.parameters, learns);
    for (int i = 0; i < std::ssize(layer.bottoms); ++i) {
      NetTable::Use& bottom = layer.bottoms[i];
      bottom.propagates = layer.is_split || stops.empty() ? needs[bottom.blob] : stops[i];
      layer.needs_backward = layer.needs_backward || needs[bottom.blob];
    }
    for (const NetTable::Use& top : layer.tops) needs[top.blob] = layer.needs_backward;
  }

  std::map<std::size_t, std::size_t> differentiated_by;  // By blob.
  for (std::size_t position = table.layers.size(); position-- > 0;) {
    NetTable::Layer& layer = table.layers[position];
    const caffe::LayerSpec& spec = net.layers[layer.index].spec;
    bool leads_to_loss = !layer.is_split && spec.role() == caffe::Role::loss;
    for (NetTable::Use& top : layer.tops) {
      if (auto found = differentiated_by.extract(top.blob)) top.differentiated_by = found.mapped();
      leads_to_loss =
          leads_to_loss || top.differentiated_by || table.blobs[top.blob].loss_weight != 0;
    }
    layer.needs_backward = is_forced || (layer.needs_backward && leads_to_loss);
    for (NetTable::Use& bottom : layer.bottoms) {
      bottom.propagates = is_forced || (bottom.propagates && layer.needs_backward);
      if (bottom.propagates) differentiated_by[bottom.blob] = position;
    }
  }
}

}  // namespace

NetTable::NetTable(const engine::Model& model, std::size_t index) {
  TableBuilder builder(*this, model.specs[index]);
  for (std::size_t layer = 0; layer < model.specs[index].layers.size(); ++layer)
    builder.add_layer(layer);
  builder.list_outputs();
  mark_backward(*this, model, index);
}

bool NetTable::has_backward() const { return std::ranges::any_of(layers, &Layer::needs_backward); }

}  // namespace learner::api
