#pragma once

#include <deque>
#include <map>
#include <memory>

#include "backend/runtime/executor.hpp"
#include "caffe/format/blobs.hpp"
#include "engine/batches.hpp"
#include "engine/plan_cache.hpp"
#include "engine/replica.hpp"
#include "learner.pb.h"

namespace learner::engine {

// What a step or a pass gives back.
struct PassResult : backend::StepResult {
  std::vector<caffe::Blob> fetched;  // In the order of the request.
  std::shared_ptr<const CompiledNet> plan;
};

// Runs one net of a model. The parameters are the replica's, and each plan is compiled when it is
// first needed: for the caller's request, and for the sizes of the images in a batch.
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

  // The plan for images of the first records' sizes.
  const CompiledNet& plan() const { return *plan_; }
  std::size_t cached_plans() const { return plans_.size(); }

  // Changes the shapes of the inputs, the layers that run, or what is fetched. If it throws, the
  // net is unchanged. Sources must keep their batch until the next `read`.
  void reshape(const PlanKey& key);

  // Continues reading the current plan's records from another position.
  void read(const data::Shard& shard);
  const data::Shard& shard() const { return shard_; }

  // The values for one of the plan's inputs, or for a gradient that it is given, in Caffe's order.
  // They are used by all later passes. An input that was never set is zero.
  void set_input(caffe::TopId top, std::vector<float> values) { inputs_[top] = std::move(values); }
  void set_gradient(caffe::TopId top, std::vector<float> values) {
    gradients_[top] = std::move(values);
  }

  // Each of these queues work that ends in one result.
  void enqueue_step(compiler::StepSize size, compiler::Requests requests = {});
  // Like enqueue_step, but waits for each plan, to measure where its time goes.
  std::vector<backend::PlanSpans> trace_step(compiler::StepSize size,
                                             compiler::Requests requests = {});
  // Runs one batch without an update, so no parameter changes.
  void enqueue_pass();
  // Repeats the last such pass with the same records and random numbers. The plan must have no
  // micro-batches.
  void repeat_pass();

  std::size_t pending_results() const { return pending_.size(); }
  // Throws if a kernel has found a bad label or index.
  PassResult take_result();
  // The same, but it throws if the pass seems to have overflowed in fp16.
  PassResult take_result_in_range();
  void discard_results();

  // This rank's recurrent state. Setting an empty state zeroes it.
  std::vector<std::vector<float>> recurrent_state() { return executor_.read_recurrent_state(); }
  void set_recurrent_state(std::vector<std::vector<float>> parts) {
    executor_.write_recurrent_state(std::move(parts));
  }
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
  double seconds_waited_for_batches() const { return batches_ ? batches_->seconds_waited() : 0; }

 private:
  void select(const PlanKey& key);
  void take_batch();
  void select_for_batch();
  // Makes the batch that was taken last the input of pass `pass`.
  void load_batch(int pass, compiler::StepSize size = {}, compiler::Requests requests = {});
  std::byte* stage_inputs();
  void request_result();
  std::string describe(const caffe::NetGraph& net,
                       const backend::StepResult::FailedCheck& failed) const;

  Replica& replica_;
  PlanCache plans_;
  std::shared_ptr<const CompiledNet> plan_;
  std::shared_ptr<const CompiledNet> running_;  // For the batch that was taken last.
  std::shared_ptr<const CompiledNet> reading_;  // The loader lays its batches out for this one.
  data::Shard shard_;
  Index passes_ = 0;  // Since the start of the shard.
  std::size_t batches_held_ = 0;
  std::size_t passes_staged_ = 0;
  data::Loader::Batch batch_{};
  std::string damage_;
  std::map<caffe::TopId, std::vector<float>> inputs_, gradients_;
  std::deque<std::shared_ptr<const CompiledNet>> pending_;
  // These must outlive the uploads that read from them.
  std::optional<Batches> batches_;
  std::vector<backend::Buffer> staged_;
  backend::Executor executor_;
};

}  // namespace learner::engine
