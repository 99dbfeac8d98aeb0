// The blobs of a LiveNet, and its forward passes.

#include "api/live_net.hpp"

#include <algorithm>
#include <utility>

#include "api/deferred.hpp"
#include "api/passes.hpp"

namespace learner::api {

using caffe::Blob;
using caffe::LiveArray;
using caffe::NetRequest;
using caffe::TopId;
using engine::Pass;

namespace {

// The SSD fork lists only the detections that it has found, by image and then by class. Without
// any, it has a row for each image with nothing but the image's number.
Blob found_detections(const Blob& padded) {
  using Row = std::array<float, 7>;
  const std::span all(reinterpret_cast<const Row*>(padded.values.data()),
                      padded.values.size() / Row().size());
  std::vector<Row> rows;
  std::ranges::copy_if(all, std::back_inserter(rows), [](const Row& row) { return row[0] >= 0; });
  std::ranges::stable_sort(rows, {}, [](const Row& row) { return std::pair(row[0], row[1]); });
  for (Index image = 0, images = rows.empty() ? padded.shape[0] : 0; image < images; ++image)
    rows.push_back({static_cast<float>(image), -1, -1, -1, -1, -1, -1});
  Blob found{{1, 1, std::ssize(rows), std::ssize(Row())}, {}};
  for (const Row& row : rows) found.values.insert(found.values.end(), row.begin(), row.end());
  return found;
}

std::optional<float> constant_of(const caffe::LayerSpec& layer, int top) {
  const auto constant_top = layer.type().constant_top;
  return constant_top != nullptr ? constant_top(layer.param, top) : std::nullopt;
}

}  // namespace

LiveNet::Busy::Busy(LiveNet& net) : net_(net) {
  if (std::exchange(net.is_busy_, true))
    fail("the net is in the middle of a pass or a step, so it cannot start another");
}

LiveNet::LiveNet(LoadedModel model, std::size_t index, engine::Net* steps)
    : model_(std::move(model)),
      index_(index),
      net_(steps),
      aliases_(table_.blobs.size()),
      passes_(spec_.layers.size()) {
  for (const NetTable::Blob& listed : table_.blobs) {
    const auto blob = std::make_shared<caffe::LiveBlob>();
    if (listed.source != blobs_.size()) {
      blob->data = blobs_[listed.source]->data;
      aliases_[listed.source].push_back(blobs_.size());
    }
    blob->diff->set_blank(listed.loss_weight);
    if (table_.has_backward()) blob->data->watch_edits();
    blobs_.push_back(blob);
  }
  for (const NetTable::Layer& layer : table_.layers) {
    for (const NetTable::Use& top : layer.tops) {
      if (const auto constant = constant_of(spec_.layers[layer.index], top.values.index))
        blobs_[top.blob]->data->set_blank(*constant);
    }
  }
  take_shapes(replica_.model.nets[index].net);
}

LiveNet::~LiveNet() { forget_passes(); }

engine::Net& LiveNet::engine_net() {
  if (net_ != nullptr) return *net_;
  // Each rank reads all the records.
  const Index batch = replica_.model.nets[index_].batch();
  net_ = &own_net_.emplace(replica_, index_, data::Shard{.batch = batch, .streams = batch});
  return *net_;
}

const caffe::NetGraph::Layer& LiveNet::own_layer(std::size_t layer) const {
  return replica_.model.nets[index_].net.layers[table_.layers[layer].index];
}

caffe::LiveBlobs LiveNet::parameters(std::size_t layer) const {
  caffe::LiveBlobs blobs;
  if (table_.layers[layer].is_split) return blobs;
  for (const compiler::ParameterId id : own_layer(layer).parameters)
    blobs.push_back(replica_.parameters.blob(id));
  return blobs;
}

caffe::HostLayer* LiveNet::host(std::size_t layer) const {
  return table_.layers[layer].is_split ? nullptr : own_layer(layer).host.get();
}

void LiveNet::clear_parameter_gradients() {
  for (const compiler::Graph::ParameterUse& use : replica_.model.nets[index_].net.graph.parameters)
    replica_.parameters.blob(use.parameter)->diff->clear();
}

void LiveNet::load_weights(const Path& file) {
  const Busy busy(*this);
  model_.context->call([&] { model_.load_weights(file, {}); });
}

void LiveNet::share_with(const LiveNet& other) {
  if (&other.replica_ == &replica_) return;
  const caffe::NetGraph& from = other.replica_.model.nets[other.index_].net;
  std::vector<std::pair<compiler::ParameterId, compiler::ParameterId>> pairs;
  std::map<std::string, std::size_t> times_seen;
  for (const caffe::NetGraph::Layer& layer : replica_.model.nets[index_].net.layers) {
    if (layer.parameters.empty()) continue;
    const auto twins = from.layers_with_blobs(layer.spec.param.name());
    const std::size_t namesakes = times_seen[layer.spec.param.name()]++;
    if (namesakes >= twins.size()) continue;
    const std::vector<compiler::ParameterId>& others = twins[namesakes]->parameters;
    if (others.size() != layer.parameters.size())
      layer.spec.fail("", "it has {} blobs, but {} in the other net", layer.parameters.size(),
                      others.size());
    for (std::size_t i = 0; i < others.size(); ++i) {
      const Shape& own = replica_.model.table.parameters[layer.parameters[i]].shape;
      const Shape& theirs = other.replica_.model.table.parameters[others[i]].shape;
      if (own != theirs)
        layer.spec.fail("", "its blob {} has shape {}, but {} in the other net", i, to_string(own),
                        to_string(theirs));
      pairs.emplace_back(layer.parameters[i], others[i]);
    }
  }
  model_.context->call([&] {
    for (const auto& [own, theirs] : pairs)
      replica_.parameters.share(own, other.replica_.parameters, theirs);
  });
}

void LiveNet::reshape_blob(std::size_t number, const Shape& shape) {
  number = table_.blobs[number].source;
  if (shape == blobs_[number]->data->shape()) return;
  shaped_for_.reset();
  blobs_[number]->reshape(shape);
  for (const std::size_t alias : aliases_[number]) blobs_[alias]->diff->reshape(shape);
}

void LiveNet::take_shapes(const caffe::NetGraph& net) {
  for (const NetTable::Layer& layer : table_.layers) {
    if (layer.is_split || !net.layers[layer.index].runs) continue;
    for (const NetTable::Use& use : layer.tops) {
      if (const caffe::NetGraph::Top* top = net.top(use.values)) reshape_blob(use.blob, top->shape);
    }
  }
}

void LiveNet::reshape() {
  const Busy busy(*this);
  NetRequest request{.reshapes_host_layers = true};
  bool has_host_layers = false;
  for (std::size_t layer = 0; layer < table_.layers.size(); ++layer) {
    has_host_layers = has_host_layers || host(layer) != nullptr;
    const caffe::Role role = own_layer(layer).spec.role();
    if (table_.layers[layer].is_split ||
        (role != caffe::Role::input && role != caffe::Role::source))
      continue;
    for (const NetTable::Use& top : table_.layers[layer].tops)
      request.inputs[top.values] = blobs_[top.blob]->data->shape();
  }
  if (shaped_for_ == request.inputs && !has_host_layers) return;
  model_.context->call([&] { take_shapes(replica_.model.rebuild(index_, request)); });
  shaped_for_ = request.inputs;
}

std::pair<std::size_t, std::size_t> LiveNet::own_range(std::size_t first, std::size_t last) const {
  const NetTable::Layer& start = table_.layers.at(first);
  return {start.index + (start.is_split ? 1 : 0), table_.layers.at(last).index};
}

engine::TopValues LiveNet::inputs_of(std::size_t first, std::size_t last) {
  engine::TopValues inputs;
  const auto add = [&](const NetTable::Use& use) {
    if (!inputs.contains(use.values)) inputs[use.values] = blobs_[use.blob]->data->copy();
  };
  for (const NetTable::Layer& layer : table_.layers) {
    if (layer.is_split || layer.index < first || layer.index > last) continue;
    for (const NetTable::Use& bottom : layer.bottoms) {
      if (bottom.values.layer < first) add(bottom);
    }
    const caffe::LayerSpec& spec = spec_.layers[layer.index];
    for (const NetTable::Use& top : layer.tops) {
      if (layer.bottoms.empty() &&
          (spec.role() == caffe::Role::input ||
           (constant_of(spec, top.values.index) && !blobs_[top.blob]->data->is_blank())))
        add(top);
    }
  }
  return inputs;
}

std::map<std::size_t, TopId> LiveNet::written_by(const NetRequest& request) const {
  std::map<std::size_t, TopId> written;
  for (const NetTable::Layer& layer : table_.layers) {
    if (layer.is_split || !request.runs(layer.index)) continue;
    const caffe::LayerSpec& spec = spec_.layers[layer.index];
    if (spec.role() == caffe::Role::input || spec.role() == caffe::Role::metric) continue;
    for (const NetTable::Use& top : layer.tops) {
      if (!constant_of(spec, top.values.index)) written[top.blob] = top.values;
    }
  }
  return written;
}

void LiveNet::forget_passes() {
  for (const auto& blob : blobs_) {
    blob->data->abandon();
    blob->diff->abandon();
  }
  std::ranges::fill(passes_, nullptr);
  last_end_ = SIZE_MAX;
}

void LiveNet::assign(std::size_t blob, TopId top, const Blob& values) {
  const bool are_detections =
      spec_.layers[top.layer].type().result == caffe::LayerType::Result::boxes &&
      std::ranges::count(table_.outputs, blob) > 0;
  const Blob found = are_detections ? found_detections(values) : Blob();
  reshape_blob(blob, (are_detections ? found : values).shape);
  blobs_[blob]->data->assign(are_detections ? found : values);
}

void LiveNet::note_pass(const std::shared_ptr<const Pass>& pass) {
  take_shapes(pass->plan->net);
  for (std::size_t layer = 0; layer < passes_.size(); ++layer) {
    if (pass->request.runs(layer)) passes_[layer] = pass;
  }
}

double LiveNet::forward(std::size_t first, std::size_t last, const Blobs& wanted) {
  const Busy busy(*this);
  std::tie(first, last) = own_range(first, last);
  if (first > last) return 0;
  double loss = 0;
  model_.context->call([&] {
    engine::TopValues inputs = inputs_of(first, last);
    NetRequest request = request_for_range(replica_, index_, first, last, inputs);
    request.lists_outputs = false;
    request.fetches_statistics = true;
    std::map<std::size_t, TopId> written = written_by(request);
    std::vector<std::size_t> fetched;
    for (const auto& [blob, top] : written) {
      // Weights that no pass holds any more can change without being copied.
      LiveArray& array = *blobs_[blob]->data;
      array.abandon();
      if (!array.is_wanted() && !wanted.contains(blob)) continue;
      fetched.push_back(blob);
      request.fetched.push_back({top});
    }
    std::fill(&passes_[first], &passes_[last] + 1, nullptr);
    replica_.parameters.push();

    const bool continues = first >= std::exchange(last_end_, SIZE_MAX);
    engine::PassResult result = engine_net().forward(request, std::move(inputs), continues);
    last_end_ = last + 1;
    const std::shared_ptr<const Pass> pass = net_->take_last_pass();
    note_pass(pass);
    for (std::size_t i = 0; i < fetched.size(); ++i) {
      assign(fetched[i], request.fetched[i].top, result.fetched[i]);
      written.erase(fetched[i]);
    }
    defer_values(pass, written);
    finish_forward(request, result);
    loss = result.loss;
  });
  return loss;
}

void LiveNet::defer_values(const std::shared_ptr<const Pass>& pass,
                           const std::map<std::size_t, TopId>& written) {
  std::vector<std::shared_ptr<LiveArray>> arrays;
  std::vector<TopId> tops;
  for (const auto& [blob, top] : written) {
    arrays.push_back(blobs_[blob]->data);
    tops.push_back(top);
  }
  defer_together(*model_.context, arrays, [this, pass, tops](const auto& numbers) {
    std::vector<TopId> chosen;
    chosen.reserve(numbers.size());
    for (const std::size_t number : numbers) chosen.push_back(tops[number]);
    return fetch_values(*pass, chosen);
  });
}

std::vector<Blob> LiveNet::fetch_values(const Pass& pass, const std::vector<TopId>& tops) {
  NetRequest request = pass.request;
  engine::bypass_host_layers(spec_, pass, request);
  request.has_outputs = false;
  for (const TopId top : tops) request.fetched.push_back({top});
  return engine_net().repeat(pass, request).fetched;
}

// As in Caffe, a pass in the TRAIN phase adds to BatchNorm's statistics. The device gets them when
// it next needs them, by when the pass no longer holds the old weights.
void LiveNet::finish_forward(const NetRequest& request, const engine::PassResult& result) {
  const caffe::NetGraph& net = result.plan->net;
  auto added = result.fetched.begin() + std::ssize(request.fetched);
  for (const compiler::Graph::RunningSum& sum : net.graph.running_sums) {
    const std::shared_ptr<float> values = replica_.parameters.blob(sum.parameter)->data->view();
    std::ranges::transform(added->values, std::span(values.get(), added->values.size()),
                           values.get(),
                           [&](float more, float old) { return sum.keep * old + more; });
    ++added;
  }
  show_metrics(net, result.recordings);
}

void LiveNet::show_metrics(const caffe::NetGraph& net, const backend::Recordings& recordings) {
  for (const NetTable::Layer& listed : table_.layers) {
    const caffe::NetGraph::Layer& layer = net.layers[listed.index];
    if (!layer.metric) continue;
    const std::vector<double> figures = layer.metric->compute(
        std::span(recordings).subspan(layer.first_recording, layer.recordings));
    for (std::size_t i = 0; i < std::min(figures.size(), listed.tops.size()); ++i)
      blobs_[listed.tops[i].blob]->data->assign({}, std::array{static_cast<float>(figures[i])});
  }
}

void LiveNet::show_pass(const std::shared_ptr<const Pass>& pass,
                        const std::vector<backend::OutputValues>& outputs, bool is_step) {
  forget_passes();
  note_pass(pass);
  std::map<std::size_t, TopId> written = written_by(pass->request);
  for (const backend::OutputValues& output : outputs) {
    const auto found = std::ranges::find(table_.blobs, output.name, &NetTable::Blob::name);
    LiveArray& array = *blobs_[found - table_.blobs.begin()]->data;
    array.assign(array.shape(), std::vector<float>(output.values.begin(), output.values.end()));
    written.erase(found - table_.blobs.begin());
  }
  defer_values(pass, written);
  const std::size_t last = table_.layers.size() - 1;
  if (is_step)
    defer_gradients({pass, 0, last, step_seeds_, !step_seeds_.empty()}, sites_of(0, last));
}

}  // namespace learner::api
