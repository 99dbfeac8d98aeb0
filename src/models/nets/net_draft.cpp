#include "models/nets/net_draft.hpp"

#include <ranges>

#include "base/random.hpp"
#include "base/text.hpp"
#include "caffe/layers/net_graph.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models {
namespace {

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

void merge_settings(caffe::LayerParameter& param, const std::string& settings) {
  caffe::LayerParameter more;
  caffe::parse_prototxt(settings, "its settings", more);
  param.MergeFrom(more);
}

caffe::LayerParameter input_param(const NetDraft& net, const std::vector<Name>& names) {
  caffe::LayerParameter param;
  param.set_name("input");
  param.set_type("Input");
  for (const Name& name : names) {
    param.add_top(name);
    param.mutable_input_param()->add_shape()->mutable_dim()->Assign(net.shape(name).begin(),
                                                                    net.shape(name).end());
  }
  return param;
}

void add_to_spec(caffe::NetSpec& spec, caffe::LayerParameter param) {
  param.set_phase(caffe::TEST);
  spec.layers.push_back({std::move(param), {}});
}

}  // namespace

void NetDraft::add_input(const Name& name, const Shape& shape) {
  check_shape(shape);
  if (!shapes_.emplace(name, shape).second) fail("two inputs are named \"{}\"", printable(name));
  taken_.insert({name, "input"});
  inputs_.push_back(name);
}

std::string NetDraft::unique(const std::string& name) {
  std::string chosen = name;
  while (!taken_.insert(chosen).second) chosen = fmt::format("{}_{}", name, ++repeats_[name] + 1);
  return chosen;
}

NetDraft::Layer& NetDraft::append(const std::string& name, const std::string& type,
                                  const std::vector<Name>& bottoms, const std::string& settings) {
  caffe::LayerParameter param;
  merge_settings(param, settings);
  param.set_name(unique(name));
  param.set_type(type);
  param.mutable_bottom()->Assign(bottoms.begin(), bottoms.end());
  return layers_.emplace_back(
      Layer{.param = std::move(param), .comment = std::exchange(next_comment_, "")});
}

void NetDraft::build(Layer& layer, Blobs blobs) {
  const std::set<Name> bottoms(layer.param.bottom().begin(), layer.param.bottom().end());
  caffe::NetSpec alone;
  if (!bottoms.empty()) add_to_spec(alone, input_param(*this, {bottoms.begin(), bottoms.end()}));
  add_to_spec(alone, layer.param);
  compiler::ParameterTable table;
  const caffe::NetGraph net = caffe::build_net(alone, {}, table, nullptr, {.has_outputs = false});
  for (const caffe::NetGraph::Top& top : net.tops | std::views::drop(bottoms.size())) {
    shapes_[top.name] = top.shape;
    producers_[top.name] = &layer - layers_.data();
  }
  layer.parameters = std::move(table.parameters);
  std::ranges::move(blobs, std::back_inserter(layer.blobs));
  for (std::size_t i = 0; i < layer.blobs.size(); ++i) {
    const Shape& wanted = layer.parameters.at(i).shape;
    if (without_ones(layer.blobs[i].shape) != without_ones(wanted)) {
      fail("the layer \"{}\" needs weights of shape {}, not {}", layer.param.name(),
           to_string(wanted), to_string(layer.blobs[i].shape));
    }
  }
}

Name NetDraft::add(const std::string& name, const std::string& type,
                   const std::vector<Name>& bottoms, const std::string& settings, Blobs blobs) {
  Layer& layer = append(name, type, bottoms, settings);
  layer.param.add_top(layer.param.name());
  build(layer, std::move(blobs));
  return layer.param.name();
}

Name NetDraft::add_in_place(const std::string& name, const std::string& type, const Name& blob,
                            const std::string& settings, Blobs blobs) {
  Layer& layer = append(name, type, {blob}, settings);
  layer.param.add_top(blob);
  build(layer, std::move(blobs));
  return blob;
}

std::vector<Name> NetDraft::add_with_tops(const std::string& name, const std::string& type,
                                          const Name& bottom, const std::string& settings,
                                          Index tops) {
  Layer& layer = append(name, type, {bottom}, settings);
  for (Index i = 0; i < tops; ++i)
    layer.param.add_top(unique(fmt::format("{}.{}", layer.param.name(), i)));
  build(layer, {});
  return {layer.param.top().begin(), layer.param.top().end()};
}

void NetDraft::extend(const Name& top, const std::string& settings, Blobs blobs) {
  Layer& layer = layers_[producers_.at(top)];
  merge_settings(layer.param, settings);
  build(layer, std::move(blobs));
}

const NetDraft::Layer* NetDraft::producer(const Name& blob) const {
  const auto found = producers_.find(blob);
  return found == producers_.end() ? nullptr : &layers_[found->second];
}

void NetDraft::keep_only(const std::vector<Name>& outputs) {
  std::set<Name> needed(outputs.begin(), outputs.end());
  const auto is_needed = [&](const Name& blob) { return needed.contains(blob); };
  std::vector<Layer> kept;
  for (Layer& layer : layers_ | std::views::reverse) {
    if (std::ranges::none_of(layer.param.top(), is_needed)) continue;
    needed.insert(layer.param.bottom().begin(), layer.param.bottom().end());
    kept.push_back(std::move(layer));
  }
  layers_.clear();
  producers_.clear();
  std::vector<Name> unread;
  std::ranges::remove_copy_if(inputs_, std::back_inserter(unread), is_needed);
  for (Layer& layer : kept | std::views::reverse) {
    std::ranges::remove_copy_if(layer.param.top(), std::back_inserter(unread), is_needed);
    for (const Name& top : layer.param.top()) producers_[top] = layers_.size();
    layers_.push_back(std::move(layer));
  }
  if (!unread.empty()) append("unused", "Silence", unread, "");
}

void NetDraft::drop_unshared_names() {
  std::map<std::string, int> uses;
  for (const Layer& layer : layers_) {
    for (const caffe::ParamSpec& param : layer.param.param()) ++uses[param.name()];
  }
  for (Layer& layer : layers_) {
    for (caffe::ParamSpec& param : *layer.param.mutable_param()) {
      if (uses[param.name()] == 1) {
        param.clear_name();
        param.clear_share_mode();
      }
      if (param.ByteSizeLong() == 0) param.set_decay_mult(1);
    }
  }
}

void NetDraft::name_output(const Name& blob, const Name& name) {
  const bool is_read = std::ranges::any_of(layers_, [&](const Layer& layer) {
    return std::ranges::count(layer.param.bottom(), blob) > 0;
  });
  const Name top = is_read || !producers_.contains(blob) ? add("output", "Split", {blob}) : blob;
  const std::size_t index = producers_.at(top);
  std::ranges::replace(*layers_[index].param.mutable_top(), top, name);
  shapes_[name] = shapes_.at(top);
  producers_.erase(top);
  producers_[name] = index;
}

std::string NetDraft::input_text() const { return layer_text(input_param(*this, inputs_)); }

std::string NetDraft::layers_text() const {
  std::string text;
  for (const Layer& layer : layers_)
    text +=
        (layer.comment.empty() ? "" : '\n' + comment_text(layer.comment)) + layer_text(layer.param);
  return text;
}

caffe::NetSpec NetDraft::spec() const {
  caffe::NetSpec spec;
  add_to_spec(spec, input_param(*this, inputs_));
  for (const Layer& layer : layers_) add_to_spec(spec, layer.param);
  return spec;
}

caffe::NetParameter NetDraft::take_weights() {
  caffe::NetParameter net;
  for (Layer& layer : layers_) {
    if (layer.parameters.empty()) continue;
    caffe::LayerParameter& stored = *net.add_layer();
    stored.set_name(layer.param.name());
    stored.set_type(layer.param.type());
    Blobs blobs = std::exchange(layer.blobs, {});
    for (std::size_t i = 0; i < layer.parameters.size(); ++i) {
      const compiler::Parameter& parameter = layer.parameters[i];
      caffe::to_proto(parameter.shape,
                      i < blobs.size() ? std::move(blobs[i].values)
                                       : parameter.fill(Random(stable_hash(parameter.name))),
                      *stored.add_blobs());
    }
  }
  return net;
}

}  // namespace learner::models
