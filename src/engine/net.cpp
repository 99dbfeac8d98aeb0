#include "engine/net.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"

namespace learner::engine {

using compiler::Graph;

namespace {

// Outputs are averaged over batches and over ranks, whose blobs may all have different sizes.
void check_same_outputs(const CompiledNet& usual, const CompiledNet& other) {
  const Graph& graph = usual.net.graph;
  for (std::size_t i = 0; i + usual.key.request.fetched.size() < graph.outputs.size(); ++i) {
    const Shape& shape = other.net.graph[other.net.graph.outputs[i].tensor].shape;
    if (shape == graph[graph.outputs[i].tensor].shape) continue;
    fail("its output \"{}\" would change from {} to {}; pass it to a Silence layer",
         graph.outputs[i].name, to_string(graph[graph.outputs[i].tensor].shape), to_string(shape));
  }
  if (other.shared_statistics_rows() != usual.shared_statistics_rows())
    fail("--sync_bn needs blobs of the same size on every rank; leave it out");
  if (other.program.collective_signature() != usual.program.collective_signature())
    fail("the ranks would exchange different amounts; give --factor_exchange off");
}

}  // namespace

data::Shard Net::shard_of(const distributed::World& world, const CompiledNet& net, Index start,
                          Index round_batches) {
  return {.start = start,
          .batch = net.net.graph.batch,
          .round_batches = round_batches,
          .rank = world.rank(),
          .ranks = world.size(),
          .micro_batches = net.program.micro_batches,
          .streams = net.batch() * world.size()};
}

std::map<caffe::TopId, Shape> input_shapes(const Replica& replica, std::size_t index,
                                           const TopValues& inputs) {
  const caffe::NetGraph& first = replica.model.nets[index].net;
  std::map<caffe::TopId, Shape> usual;
  for (const auto& [top, tensor] : first.inputs) {
    if (!first.layers[top.layer].host) usual[top] = first.graph[tensor].shape;
  }
  std::map<caffe::TopId, Shape> shapes = usual;
  for (const auto& [top, blob] : inputs) shapes[top] = blob->shape;
  if (shapes == usual) shapes.clear();
  return shapes;
}

Net::Net(Replica& replica, std::size_t index, const data::Shard& shard)
    : replica_(replica),
      index_(index),
      hosts_(replica, index),
      runner_(replica, index, host_handler()) {
  plan_ = runner_.first_plan();
  read(shard);
  runner_.select(plan_->key);
}

backend::HostHandler Net::host_handler() { return std::bind_front(&HostLayers::call, &hosts_); }

// A plan for some of the layers leaves the recurrent state of the others as it is.
void Net::select(const PlanKey& key) {
  const bool changes_layers = !runner_.first_plan()->net.recurrent_layers.empty() &&
                              key.request.layers != runner_.selected()->key.request.layers;
  if (changes_layers) runner_.read_streams(other_streams_);
  runner_.select(key);
  if (changes_layers) runner_.write_streams(other_streams_);
}

void Net::reshape(PlanKey key) {
  if (!hosts_.empty()) key.request.host_tops = hosts_.reshape(key.request);
  select(key);
  plan_ = runner_.selected();
}

void Net::set_inputs(TopValues inputs) {
  PlanKey key = plan_->key;
  key.request.inputs = input_shapes(replica_, index_, inputs);
  // Some host layers know their shapes only in a pass.
  if (key != plan_->key && hosts_.empty()) reshape(key);
  inputs_ = std::move(inputs);
}

void Net::read(const data::Shard& shard) {
  replica_.device.synchronize();
  batches_.reset();
  numbering_ = shard_ = shard;
  numbered_passes_ = 0;
  batches_held_ = 0;
  batch_ = {};
  has_records_ = false;
  reading_ = plan_;
  if (!plan_->sources.empty())
    batches_.emplace(replica_.world, replica_.device, *reading_, replica_.seed, shard_);
}

bool Net::reads_records(const caffe::NetRequest& request) const {
  return std::ranges::any_of(reading_->net.data, [&](const caffe::DataInputs& inputs) {
    return request.computes(inputs.layer, reading_->net.layers[inputs.layer].spec);
  });
}

void Net::begin_batch(bool reads_records) {
  numbers_.reset();
  has_records_ = false;
  if (!reads_records) return;
  if (batches_held_ > backend::Executor::kInFlight) {  // A batch was taken and then refused.
    replica_.device.synchronize();
    for (; batches_held_ > 0; --batches_held_) batches_->give_back();
  }
  batch_ = batches_->take();
  ++batches_held_;
  has_records_ = true;
  if (damage_.empty()) damage_ = batch_.damage;
}

void Net::number_batch(Pass& pass, const CompiledNet& plan) {
  if (!numbers_) {
    if (!has_records_ && plan.net.graph.batch != numbering_.batch) {
      numbering_.start = numbering_.first_of_round(numbered_passes_);
      numbering_.batch = plan.net.graph.batch;
      numbered_passes_ = 0;
    }
    const Index start = (has_records_ ? shard_ : numbering_).start;
    const Index first =
        has_records_ ? batch_.first_sample : numbering_.first_sample(numbered_passes_++);
    const Index whole = plan.batch() * plan_->program.parallel.ranks();
    numbers_ = {first, start + (first - start) / whole * whole};
  }
  std::tie(pass.first_sample, pass.first_of_whole) = *numbers_;
}

void Net::select_for_batch(const Launch& launch, const Pass& pass) {
  const PlanKey key{pass.request, launch.key.mode, launch.key.micro_batches};
  const compiler::Program& usual = plan_->program;
  const auto select_and_check = [&] {
    select(key);
    const bool is_merged = key.mode == PlanKey::Mode::forward || usual.passes > 1 ||
                           usual.parallel.ranks() > 1 || hosts_.empty();
    if (launch.is_alone || !is_merged || runner_.selected() == plan_) return;
    check_same_outputs(*plan_, *runner_.selected());
  };
  if (key.request.image_sizes.empty() && !hosts_.empty()) {
    // A layer's own error already names its file.
    select(key);
    return with_context(plan_->net.origin.where(), select_and_check);
  }
  try {
    select_and_check();
  } catch (const MachineError&) {
    throw;
  } catch (const Error& error) {
    if (key.request.image_sizes.empty()) throw;
    const auto& [layer, size] = *key.request.image_sizes.begin();
    const Shape first = reading_->net.data[reading_->net.data_index(layer)].images->first.shape();
    plan_->net.layers[layer].spec.fail(
        "",
        "{} has shape {}, but the first record has {}, and the net cannot take both ({}); convert "
        "the images to the same size, resize them with resize_param, or use crop_size with "
        "mean_value",
        batches_->describe_record(layer, batch_.first_sample, 0),
        to_string({first[0], size.height, size.width}), to_string(first), error.what());
  }
}

// Once any shape has changed, the waiting layers' tops will probably change too, and a plan with
// the old ones may not even be valid. Their bottoms are then computed first, on their own.
void Net::run_host_layers_ahead(Pass& pass, const Launch& launch) {
  const auto shapes_of = [](const caffe::NetRequest& request) {
    return std::tie(request.inputs, request.image_sizes, request.host_tops);
  };
  // Such a pass involves no other rank, so it cannot have their statistics.
  const bool needs_ranks = !launch.is_alone && plan_->shared_statistics_rows() > 0;
  for (hosts_.run_ready();
       hosts_.is_waiting() && !needs_ranks && shapes_of(pass.request) != shapes_of(last_shapes_);
       hosts_.run_ready()) {
    const caffe::NetRequest request = hosts_.request_for_bottoms();
    second_runner().select({request});
    number_batch(pass, *second_runner_->selected());
    PassResult result = run_second(pass, {});
    for (std::size_t i = 0; i < request.fetched.size(); ++i) {
      pass.values[request.fetched[i].top] =
          std::make_shared<const caffe::Blob>(std::move(result.fetched[i]));
    }
  }
}

void Net::launch(Launch launch) {
  const bool keeps = keeps_passes_ || launch.is_alone;
  Pass pass{.request = launch.key.request, .values = std::move(launch.inputs)};
  if (reads_records(pass.request)) {
    pass.request.image_sizes = batches_->other_sizes(batch_);
    pass.write_records = [this](const caffe::NetGraph& net, std::byte* buffer) {
      batches_->copy(batch_, net, buffer);
    };
  }
  if (keeps || !hosts_.empty()) {
    pass.streams = other_streams_;
    runner_.read_streams(pass.streams);
  }
  if (!hosts_.empty()) hosts_.begin(pass, launch.key.mode != PlanKey::Mode::forward);
  while (true) {
    if (!hosts_.empty()) run_host_layers_ahead(pass, launch);
    select_for_batch(launch, pass);
    number_batch(pass, *runner_.selected());
    const bool is_laid_out = batches_ && runner_.selected() == reading_ && pass.values.empty();
    std::byte* buffer = is_laid_out ? batch_.buffer->bytes
                                    : runner_.stage(pass, launch.is_alone ? TopValues() : seeds_);
    launch.values.seed = replica_.seed;
    launch.values.first_sample = pass.first_sample;
    launch.values.first_of_whole = pass.first_of_whole;
    runner_.load(buffer, launch.values);
    for (; batches_held_ > backend::Executor::kInFlight; --batches_held_) batches_->give_back();
    if (keeps) pass.weights = replica_.state.hold_weights();
    try {
      launch.enqueue();
    } catch (const HostLayers::Reshaped&) {
      runner_.write_streams(pass.streams);
      continue;
    }
    if (!hosts_.empty()) last_shapes_ = pass.request;
    if (keeps) keep(pass, buffer);
    return;
  }
}

void Net::keep(Pass& pass, const std::byte* buffer) {
  pass.plan = runner_.selected();
  if (pass.write_records) {  // The loader will fill its buffer again.
    pass.write_records = [plan = pass.plan, bytes = std::make_shared<const std::vector<std::byte>>(
                                                buffer, buffer + pass.plan->program.input_bytes)](
                             const caffe::NetGraph& net, std::byte* to) {
      copy_records(plan->net, bytes->data(), net, to);
    };
  }
  pass.request.fetched.clear();
  pass.request.given_gradients.clear();
  pass.request.needs_objective = pass.request.replaces_loss_weights = false;
  pass.request.lists_outputs = pass.request.fetches_statistics = false;
  last_pass_ = std::make_shared<const Pass>(std::move(pass));
}

void Net::launch_next(const compiler::PassValues& values, std::function<void()> enqueue) {
  PlanKey key = plan_->key;
  if (!inputs_.empty()) key.request.inputs = input_shapes(replica_, index_, inputs_);
  for (const auto& [top, seed] : seeds_) key.request.given_gradients.push_back(top);
  key.request.replaces_loss_weights = !seeds_.empty();
  begin_batch(reads_records(key.request));
  launch({std::move(key), inputs_, values, std::move(enqueue)});
}

void Net::enqueue_step(compiler::StepSize size, compiler::Requests requests,
                       const std::function<void()>& before_update) {
  backend::Executor& executor = runner_.executor();
  const int passes = plan_->program.passes;
  for (int pass = 0; pass < passes; ++pass) {
    const bool stops = before_update && pass + 1 == passes;
    launch_next({.size = size, .pass = pass, .requests = requests},
                [&] { stops ? executor.enqueue_last_pass() : executor.enqueue(pass); });
  }
  if (before_update) {
    before_update();
    runner_.select(PlanKey(runner_.selected()->key));  // The arena may have moved.
    executor.enqueue_update();
  }
  runner_.request_result();
  hosts_.average_edits();
}

std::vector<backend::PlanSpans> Net::trace_step(compiler::StepSize size,
                                                compiler::Requests requests) {
  std::vector<backend::PlanSpans> spans;
  for (int pass = 0; pass < plan_->program.passes; ++pass) {
    launch_next({.size = size, .pass = pass, .requests = requests}, [&] {
      for (backend::PlanSpans& own : runner_.executor().run_traced(pass)) {
        own.plan = {runner_.selected(), own.plan.get()};  // The cache may drop it.
        spans.push_back(std::move(own));
      }
    });
  }
  runner_.request_result();
  return spans;
}

void Net::enqueue_pass() {
  for (int micro_batch = 0; micro_batch < plan_->program.micro_batches; ++micro_batch) {
    launch_next({.pass = micro_batch},
                [&] { runner_.executor().enqueue_without_update(micro_batch); });
  }
  runner_.request_result();
}

void Net::enqueue_update(compiler::StepSize size, const std::function<void()>& write) {
  select(plan_->key);
  runner_.executor().clear_exchange();
  // The update reads nothing of the inputs but the step's size.
  runner_.load(runner_.stage({.write_records = [](const caffe::NetGraph&, std::byte*) {}}, {}),
               {.size = size});
  write();
  runner_.executor().enqueue_update();
  runner_.request_result();
}

float Net::gradient_factor() const {
  const compiler::Program& program = plan_->program;
  return static_cast<float>(program.parallel.ranks()) *
         (program.result.loss_scale ? replica_.state.loss_scale().factor : 1);
}

std::vector<float> Net::gradient(compiler::ParameterId id) {
  const compiler::Parameter& parameter = replica_.model.table.parameters[id];
  std::vector<float> values = runner_.executor().read_exchange(replica_.model.layout.offsets[id],
                                                               element_count(parameter.shape));
  const float factor = gradient_factor();
  for (float& value : values) value /= factor;
  return compiler::to_caffe_order(std::move(values), parameter.shape, parameter.layout);
}

void Net::set_gradient(compiler::ParameterId id, std::vector<float> values) {
  const compiler::Parameter& parameter = replica_.model.table.parameters[id];
  const float factor = gradient_factor();
  for (float& value : values) value *= factor;
  runner_.executor().write_exchange(
      replica_.model.layout.offsets[id],
      compiler::to_stored_order(std::move(values), parameter.shape, parameter.layout));
}

PassResult Net::forward(caffe::NetRequest request, TopValues inputs, bool continues) {
  const bool reads = reads_records(request);
  if (!continues || (reads && !has_records_)) {
    begin_batch(reads);
    if (reads || !batches_) ++borrowed_batches_;
  }
  launch({{std::move(request)},
          std::move(inputs),
          {},
          [&] { runner_.executor().enqueue_without_update(0); },
          true});
  runner_.request_result();
  return take_result();
}

std::shared_ptr<const Pass> Net::assume_pass(caffe::NetRequest request, TopValues inputs) {
  Pass pass{.request = std::move(request),
            .values = std::move(inputs),
            .weights = replica_.state.hold_weights()};
  hosts_.resume(pass);
  hosts_.note_present_tops();
  return std::make_shared<const Pass>(std::move(pass));
}

Runner& Net::second_runner() {
  if (!second_runner_) second_runner_.emplace(replica_, index_, host_handler());
  return *second_runner_;
}

PassResult Net::run_second(const Pass& pass, const TopValues& gradients) {
  Runner& runner = *second_runner_;
  runner.write_streams(pass.streams);
  runner.load(runner.stage(pass, gradients),
              {replica_.seed, pass.first_sample, pass.first_of_whole});
  runner.executor().enqueue_without_update(0);
  runner.request_result();
  return runner.take_result();
}

PassResult Net::repeat(Pass pass, const caffe::NetRequest& request, const TopValues& gradients) {
  second_runner().select({request});
  hosts_.resume(pass);
  PassResult result;
  replica_.state.with_weights(*pass.weights, [&] { result = run_second(pass, gradients); });
  return result;
}

PassResult Net::take_result() {
  return runner_.take_result([this](std::size_t layer, Index first_sample, Index row) {
    return batches_->describe_record(layer, first_sample, row);
  });
}

PassResult Net::take_result_in_range() {
  PassResult result = take_result();
  if (replica_.model.target.precision != compiler::Precision::fp16) return result;
  const auto are_finite = [](const auto& values) {
    return std::ranges::all_of(values, [](auto value) { return std::isfinite(value); });
  };
  if (!std::isfinite(result.loss) ||
      !std::ranges::all_of(result.outputs, are_finite, &backend::OutputValues::values) ||
      !std::ranges::all_of(result.recordings, are_finite) ||
      !std::ranges::all_of(result.fetched, are_finite, &caffe::Blob::values)) {
    fail(
        "the net's results are not finite in fp16, in which no activation may exceed 65504; give "
        "another --precision");
  }
  return result;
}

void Net::discard_results() {
  replica_.device.synchronize();
  runner_.discard_results();
  runner_.executor().clear_faults();
}

std::vector<std::vector<float>> Net::recurrent_state() {
  if (runner_.selected()->key.request.layers != plan_->key.request.layers) select(plan_->key);
  return runner_.executor().read_recurrent_state();
}

void Net::set_recurrent_state(std::vector<std::vector<float>> parts) {
  if (runner_.selected()->key.request.layers != plan_->key.request.layers) select(plan_->key);
  runner_.executor().write_recurrent_state(std::move(parts));
}

wire::RunPosition::RecurrentState Net::gather_recurrent_state() {
  wire::RunPosition::RecurrentState all;
  for (const std::vector<float>& own : recurrent_state()) {
    const std::vector<float> values = replica_.world.gather_rows(own);
    all.add_parts()->mutable_values()->Add(values.begin(),
                                           values.begin() + std::ssize(own) * shard_.ranks);
  }
  return all;
}

bool Net::scatter_recurrent_state(const wire::RunPosition::RecurrentState& all) {
  const std::vector<Graph::RecurrentState>& parts = plan_->program.recurrent_state;
  const auto fits = [&](const Graph::RecurrentState& part,
                        const wire::RunPosition::RecurrentState::Part& stored) {
    return stored.values_size() == part.count * shard_.ranks;
  };
  if (!std::ranges::equal(parts, all.parts(), fits)) return parts.empty();
  std::vector<std::vector<float>> own;
  for (int i = 0; i < all.parts_size() && shard_.rank < shard_.ranks; ++i) {
    const auto first = all.parts(i).values().begin() + parts[i].count * shard_.rank;
    own.emplace_back(first, first + parts[i].count);
  }
  set_recurrent_state(std::move(own));
  return true;
}

}  // namespace learner::engine
