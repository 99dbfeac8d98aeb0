#pragma once

#include <memory>
#include <optional>

#include "engine/batches.hpp"
#include "engine/host_layers.hpp"
#include "engine/runner.hpp"
#include "learner.pb.h"

namespace learner::engine {

// Runs one net of a model. The parameters are the replica's, and each plan is compiled when it is
// first needed: for the caller's request, and for the shapes that a batch turns out to have.
class Net : Immovable {
 public:
  // It starts with the model's plan, and reads its records as `shard` says.
  Net(Replica& replica, std::size_t index, const data::Shard& shard);
  // For training, which has read `start` samples so far.
  explicit Net(Replica& replica, std::size_t index = 0, Index start = 0)
      : Net(replica, index,
            shard_of(replica.world, replica.model.nets[index], start, replica.world.size())) {}

  // The job has read `start` samples so far, and reads `round_batches` batches in each round.
  static data::Shard shard_of(const distributed::World& world, const CompiledNet& net, Index start,
                              Index round_batches);

  // The plan for the shapes of the first batch.
  const CompiledNet& plan() const { return *plan_; }
  std::size_t cached_plans() const { return runner_.cached_plans(); }

  // Changes the shapes of the inputs, the layers that run, or what is fetched. If it throws, the
  // net is unchanged. Sources must keep their batch until the next `read`.
  void reshape(PlanKey key);
  // Gives all later passes these tops, and reshapes the net for them. An input that is not among
  // them is zero.
  void set_inputs(TopValues inputs);
  // Unless they are empty, steps start from these gradients instead of the loss weights.
  void set_seeds(TopValues seeds) { seeds_ = std::move(seeds); }

  // Continues reading the current plan's records from another position.
  void read(const data::Shard& shard);
  const data::Shard& shard() const { return shard_; }

  // Each of these queues work that ends in one result. While `before_update` runs, the gradients
  // can be read and written.
  void enqueue_step(compiler::StepSize size, compiler::Requests requests = {},
                    const std::function<void()>& before_update = {});
  // Like enqueue_step, but waits for each plan, to measure where its time goes.
  std::vector<backend::PlanSpans> trace_step(compiler::StepSize size,
                                             compiler::Requests requests = {});
  // Runs one batch without an update, so no parameter changes.
  void enqueue_pass();
  // The update of a step, without its passes. `write` gives the gradients.
  void enqueue_update(compiler::StepSize size, const std::function<void()>& write);

  // Of a parameter that learns: the sum over a step's passes, and the mean over the ranks.
  std::vector<float> gradient(compiler::ParameterId id);
  void set_gradient(compiler::ParameterId id, std::vector<float> values);

  std::size_t pending_results() const { return runner_.pending_results(); }
  // Throws if a kernel has found a bad label or index.
  PassResult take_result();
  // The same, but it throws if the pass seems to have overflowed in fp16.
  PassResult take_result_in_range();
  // Also forgets that a step has failed.
  void discard_results();

  // The rest of the passes are for callers that look at blobs. The net must have no micro-batches.

  // Runs a pass for this request alone, and waits for it. If it `continues` the one before, it has
  // the same records and random numbers. It is always kept.
  PassResult forward(caffe::NetRequest request, TopValues inputs, bool continues);
  // How many batches such passes have taken from the steps since the last call.
  Index take_borrowed_batches() { return std::exchange(borrowed_batches_, 0); }
  void keep_passes(bool keeps) { keeps_passes_ = keeps; }
  // The last pass that was kept, if it has not been taken.
  std::shared_ptr<const Pass> take_last_pass() { return std::move(last_pass_); }
  // A pass that has not run, for a backward pass without a forward one. It reads no source.
  std::shared_ptr<const Pass> assume_pass(caffe::NetRequest request, TopValues inputs);
  // Repeats a pass, or some of its layers, with its weights. No host layer runs forward again.
  PassResult repeat(Pass pass, const caffe::NetRequest& request, const TopValues& gradients = {});
  HostLayers& host_layers() { return hosts_; }

  // This rank's recurrent state. Setting an empty state zeroes it.
  std::vector<std::vector<float>> recurrent_state();
  void set_recurrent_state(std::vector<std::vector<float>> parts);
  // The recurrent state of all ranks. All ranks must call it.
  wire::RunPosition::RecurrentState gather_recurrent_state();
  // Restores this rank's streams from a gathered state. Returns false if the job's streams have
  // changed.
  bool scatter_recurrent_state(const wire::RunPosition::RecurrentState& all);

  // The record that a data layer read into a row of this rank's batch number `batch`.
  Index record_at(std::size_t layer, Index batch, Index row) const {
    return batches_->record_at(layer, shard_.first_sample(batch * shard_.micro_batches), row);
  }

  // What is wrong with the first damaged record that was not replaced, if there was one.
  const std::string& damage() const { return damage_; }
  double seconds_waited_for_batches() const {
    return (batches_ ? batches_->seconds_waited() : 0) + hosts_.seconds_in_sources();
  }

 private:
  // One pass that is about to be queued.
  struct Launch {
    PlanKey key;
    TopValues inputs;
    compiler::PassValues values;  // It need not have the seed and the sample numbers.
    std::function<void()> enqueue;
    bool is_alone = false;  // Its result is merged with no other's, and it is kept.
  };

  backend::HostHandler host_handler();
  void select(const PlanKey& key);
  bool reads_records(const caffe::NetRequest& request) const;
  void begin_batch(bool reads_records);
  void number_batch(Pass& pass, const CompiledNet& plan);
  void select_for_batch(const Launch& launch, const Pass& pass);
  void launch(Launch launch);
  void launch_next(const compiler::PassValues& values, std::function<void()> enqueue);
  void run_host_layers_ahead(Pass& pass, const Launch& launch);
  void keep(Pass& pass, const std::byte* buffer);
  Runner& second_runner();
  PassResult run_second(const Pass& pass, const TopValues& gradients);
  float gradient_factor() const;

  Replica& replica_;
  const std::size_t index_;
  HostLayers hosts_;
  std::shared_ptr<const CompiledNet> plan_;
  std::shared_ptr<const CompiledNet> reading_;  // The loader lays its batches out for this one.
  TopValues inputs_, seeds_;

  data::Shard shard_;
  std::size_t batches_held_ = 0;
  data::Loader::Batch batch_{};
  bool has_records_ = false;  // The present batch was read from the sources.
  std::string damage_;
  // Samples that no source gives still need numbers, for dropout and the like.
  data::Shard numbering_;
  Index numbered_passes_ = 0;
  std::optional<std::pair<Index, Index>> numbers_;  // The present batch's, as in Pass.
  Index borrowed_batches_ = 0;

  caffe::NetRequest last_shapes_;  // The request of the last pass with host layers.
  Streams other_streams_;          // Of the layers that the selected plan leaves out.
  bool keeps_passes_ = false;
  std::shared_ptr<const Pass> last_pass_;

  std::optional<Batches> batches_;  // It must outlive the uploads that read from it.
  Runner runner_;
  // Runs what must not disturb the first's gradients, recurrent state and packed weights.
  std::optional<Runner> second_runner_;
};

// The shapes of a net's inputs with those values, or nothing if they are the shapes of its file.
std::map<caffe::TopId, Shape> input_shapes(const Replica& replica, std::size_t index,
                                           const TopValues& inputs);

}  // namespace learner::engine
