#include "engine/host_layers.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/concurrency.hpp"
#include "base/process.hpp"

namespace learner::engine {

using caffe::LiveArray;
using caffe::TopId;

namespace {

class InHostLayer : Immovable {
 public:
  explicit InHostLayer(Replica& replica) : flag_(replica.is_in_host_layer = true) {}
  ~InHostLayer() {
    flag_ = false;
    note_progress();
  }

 private:
  bool& flag_;
};

void multiply_all(std::span<float> values, float factor) {
  if (factor == 1) return;
  for (float& value : values) value *= factor;
}

}  // namespace

HostLayers::HostLayers(Replica& replica, std::size_t index)
    : replica_(replica),
      index_(index),
      spec_(replica.model.specs[index]),
      first_(replica.model.nets[index].net) {
  for (std::size_t layer = 0; layer < first_.layers.size(); ++layer) {
    if (first_.layers[layer].host) layers_.push_back(layer);
  }
}

std::map<TopId, Shape> HostLayers::reshape(caffe::NetRequest request) {
  request.reshapes_host_layers = true;
  replica_.model.rebuild(index_, request);
  return changed_tops(request);
}

void HostLayers::begin(Pass& pass, bool is_step) {
  pass_ = &pass;
  is_step_ = is_step;
  waiting_.clear();
  sources_.clear();
  for (const std::size_t layer : layers_) {
    if (!pass.request.computes(layer, spec_.layers[layer])) continue;
    if (host(layer).bottoms.empty()) {
      sources_.push_back(layer);
    } else {
      waiting_.insert(layer);
    }
  }
  run_sources();
  if (!is_step || !compare_batches()) return;
  // Every rank has the first batch, which is rank 0's.
  const int rank = replica_.world.rank();
  batches_to_skip_ = (rank == 0 ? replica_.world.size() : rank) - 1;
  if (rank > 0) run_sources();
}

void HostLayers::resume(Pass& pass) {
  pass_ = &pass;
  is_step_ = false;
  waiting_.clear();
}

void HostLayers::note_present_tops() {
  for (const std::size_t layer : layers_) note_tops(layer);
  pass_->request.host_tops = changed_tops(pass_->request);
}

void HostLayers::run_sources() {
  if (sources_.empty()) return;
  const Stopwatch watch;
  const int skipped = std::exchange(batches_to_skip_, takes_turns_ ? replica_.world.size() - 1 : 0);
  for (int batch = 0; batch <= skipped; ++batch) {
    for (const std::size_t layer : sources_) run(layer);
  }
  for (const std::size_t layer : sources_) note_tops(layer);
  seconds_in_sources_ += watch.seconds();
}

bool HostLayers::compare_batches() {
  constexpr int kComparedBatches = 4;
  distributed::World& world = replica_.world;
  if (world.size() == 1 || takes_turns_ || comparisons_ == kComparedBatches) return false;
  for (const std::size_t layer : layers_) {
    for (int i = 0; host(layer).bottoms.empty() && i < std::ssize(host(layer).tops); ++i) {
      const std::uint64_t own = host(layer).tops[i]->data->checksum();
      Watched& top = watched_[{layer, i}];
      const bool is_same = std::ranges::count(world.gather(own), own) == world.size();
      top = {own, top.is_same_on_ranks && is_same,
             top.varies || (comparisons_ > 0 && own != top.checksum)};
    }
  }
  ++comparisons_;
  const auto is_same = [](const auto& entry) { return entry.second.is_same_on_ranks; };
  takes_turns_ = !watched_.empty() && std::ranges::all_of(watched_, is_same);
  const char* advice =
      "To give each rank its own samples, choose them by caffe.solver_rank() and "
      "caffe.solver_count()";
  LOG_IF(WARNING, takes_turns_) << fmt::format(
      "{} gives the same batch on all ranks. The ranks will take its batches in turns, so each "
      "runs it {} times for a batch. {}",
      spec_.layers[watched_.begin()->first.layer].where(), world.size(), advice);
  for (const auto& [id, top] : watched_) {
    LOG_IF(WARNING, comparisons_ == kComparedBatches && top.is_same_on_ranks && top.varies)
        << fmt::format(
               "{}: its top \"{}\" is the same on all ranks, so they seem to train on the "
               "same samples. {}",
               spec_.layers[id.layer].where(), spec_.layers[id.layer].param.top(id.index), advice);
  }
  return takes_turns_;
}

void HostLayers::compare_own_batches() {
  if (compare_batches()) batches_to_skip_ = replica_.world.rank();
}

void HostLayers::run(std::size_t layer) {
  caffe::HostLayer& own = host(layer);
  const InHostLayer guard(replica_);
  for (const auto& parameter : own.parameters) parameter->data->values();  // It may keep views.
  own.reshape();
  own.forward();
  push_parameters(layer);
}

void HostLayers::push_parameters(std::size_t layer) {
  for (const compiler::ParameterId id : first_.layers[layer].parameters) {
    const std::uint64_t before = replica_.state.version_of(id);
    replica_.parameters.push(id);
    if (replica_.state.version_of(id) != before) edited_.insert(id);
  }
}

void HostLayers::average_edits() {
  distributed::World& world = replica_.world;
  const std::set<compiler::ParameterId> edited = std::exchange(edited_, {});
  for (const std::size_t layer : layers_) {
    for (const compiler::ParameterId id : first_.layers[layer].parameters) {
      if (world.size() == 1 || !world.any(edited.contains(id))) continue;
      for (const auto part : {backend::State::Part::average, backend::State::Part::weights})
        replica_.state.write(part, id, world.mean(replica_.state.read(part, id)));
    }
  }
}

void HostLayers::note_tops(std::size_t layer) {
  for (int i = 0; i < std::ssize(host(layer).tops); ++i) {
    if (!pass_->request.inputs.contains({layer, i}))
      pass_->values[{layer, i}] = host(layer).tops[i]->data->copy();
  }
}

std::map<TopId, Shape> HostLayers::changed_tops(const caffe::NetRequest& request) const {
  std::map<TopId, Shape> shapes;
  for (const std::size_t layer : layers_) {
    for (int i = 0; request.runs(layer) && i < std::ssize(host(layer).tops); ++i) {
      const Shape& shape = host(layer).tops[i]->data->shape();
      if (shape != first_.top({layer, i})->shape) shapes[{layer, i}] = shape;
    }
  }
  return shapes;
}

void HostLayers::run_ready() {
  for (; !waiting_.empty(); waiting_.erase(waiting_.begin())) {
    const std::size_t layer = *waiting_.begin();
    std::vector<const caffe::Blob*> bottoms;
    for (int i = 0; i < std::ssize(host(layer).bottoms); ++i) {
      const auto found = pass_->values.find(caffe::top_behind(spec_, layer, i));
      if (found != pass_->values.end()) bottoms.push_back(found->second.get());
    }
    if (bottoms.size() < host(layer).bottoms.size()) break;
    for (std::size_t i = 0; i < bottoms.size(); ++i) {
      host(layer).bottoms[i]->reshape(bottoms[i]->shape);
      host(layer).bottoms[i]->data->assign(*bottoms[i]);
    }
    run(layer);
    note_tops(layer);
  }
  pass_->request.host_tops = changed_tops(pass_->request);
}

caffe::NetRequest HostLayers::request_for_bottoms() const {
  caffe::NetRequest request = pass_->request;
  bypass_host_layers(spec_, *pass_, request);
  request.has_outputs = request.fetches_statistics = request.has_probes = false;
  request.fetched.clear();
  std::set<std::string> unknown;  // The blobs that depend on a layer that is waiting.
  std::set<TopId> fetched;
  for (std::size_t layer = 0; layer < spec_.layers.size(); ++layer) {
    const caffe::LayerParameter& param = spec_.layers[layer].param;
    const bool is_blocked = std::ranges::any_of(
        param.bottom(), [&](const std::string& name) { return unknown.contains(name); });
    if (is_blocked || layer > *waiting_.rbegin()) request.layers[layer] = false;
    if (is_blocked || waiting_.contains(layer))
      unknown.insert(param.top().begin(), param.top().end());
    for (int i = 0; waiting_.contains(layer) && !is_blocked && i < param.bottom_size(); ++i)
      fetched.insert(caffe::top_behind(spec_, layer, i));
  }
  for (const TopId top : fetched) {
    if (!pass_->values.contains(top)) request.fetched.push_back({top});
  }
  return request;
}

void HostLayers::call(const ops::HostCall& op, const compiler::Arguments& arguments) {
  op.params.is_backward ? call_backward(op.params, arguments) : call_forward(op.params, arguments);
}

void HostLayers::call_forward(const ops::HostCall::Params& op,
                              const compiler::Arguments& arguments) {
  caffe::HostLayer& own = host(op.layer);
  if (waiting_.erase(op.layer) > 0) {
    for (std::size_t i = 0; i < own.bottoms.size(); ++i) {
      own.bottoms[i]->reshape(op.inputs[i]);
      const std::span<float> values = own.bottoms[i]->data->memory();
      backend::download(replica_.device, values.data(), arguments.in(i), values.size_bytes());
    }
    run(op.layer);
    note_tops(op.layer);
  }
  const auto top = [&](std::size_t i) -> const caffe::Blob& {
    return *pass_->values.at({op.layer, static_cast<int>(i)});
  };
  bool differs = false;
  for (std::size_t i = 0; i < op.outputs.size(); ++i)
    differs = differs || top(i).shape != op.outputs[i];
  // The plan may have had collectives before this op, so one rank cannot start again alone.
  if (is_step_ ? replica_.world.any(differs) : differs) throw Reshaped();
  for (std::size_t i = 0; i < op.outputs.size(); ++i)
    backend::upload(replica_.device, arguments.out(i), top(i).values.data(),
                    top(i).values.size() * sizeof(float));
}

void HostLayers::call_backward(const ops::HostCall::Params& op,
                               const compiler::Arguments& arguments) {
  caffe::HostLayer& own = host(op.layer);
  backend::Device& device = replica_.device;
  // A loss layer may ignore its top's gradient, so it must not see a loss scale.
  float scale = 1;
  if (const float* stored = arguments.in(op.outputs.size()))
    backend::download(device, &scale, stored, sizeof(scale));
  for (std::size_t i = 0; i < op.outputs.size(); ++i) {
    LiveArray& diff = *own.tops[i]->diff;
    diff.reshape(op.outputs[i]);
    if (arguments.in(i) == nullptr) {
      diff.clear();
      continue;
    }
    backend::download(device, diff.memory().data(), arguments.in(i), diff.memory().size_bytes());
    multiply_all(diff.memory(), 1 / scale);
  }
  std::vector<bool> propagate_down;
  propagate_down.reserve(own.bottoms.size());
  for (std::size_t i = 0; i < own.bottoms.size(); ++i)
    propagate_down.push_back(arguments.out(i) != nullptr);
  for (const auto& parameter : own.parameters) {
    if (is_step_) parameter->diff->clear();  // The plan adds up the passes of a step.
  }
  {
    const InHostLayer guard(replica_);
    own.backward(propagate_down);
  }
  if (is_step_) push_parameters(op.layer);
  for (std::size_t i = 0; i < op.inputs.size(); ++i) {
    if (arguments.out(i) == nullptr) continue;
    const std::size_t bottoms = own.bottoms.size();
    const std::span<const float> diff =
        (i < bottoms ? own.bottoms[i] : own.parameters[i - bottoms])->diff->values();
    if (std::ssize(diff) != element_count(op.inputs[i])) {
      spec_.layers[op.layer].fail("", "the gradient of its bottom {} has {} values instead of {}",
                                  i, diff.size(), element_count(op.inputs[i]));
    }
    std::vector<float> scaled(diff.begin(), diff.end());
    multiply_all(scaled, scale);
    backend::upload(device, arguments.out(i), scaled.data(), diff.size_bytes());
  }
}

void bypass_host_layers(const caffe::NetSpec& spec, const Pass& pass, caffe::NetRequest& request,
                        std::size_t end) {
  request.layers.resize(spec.layers.size(), true);
  for (std::size_t layer = 0; layer < std::min(end, spec.layers.size()); ++layer) {
    if (spec.layers[layer].type().make_host == nullptr || !request.layers[layer]) continue;
    request.layers[layer] = false;
    for (int i = 0; i < spec.layers[layer].param.top_size(); ++i) {
      request.host_tops.erase({layer, i});
      if (const auto found = pass.values.find({layer, i}); found != pass.values.end())
        request.inputs[{layer, i}] = found->second->shape;
    }
  }
}

}  // namespace learner::engine
