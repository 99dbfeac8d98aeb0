#pragma once

#include "backend/runtime/executor.hpp"
#include "engine/batches.hpp"
#include "engine/replica.hpp"

namespace learner {

// Feeds one net's executor with this rank's batches, and turns failed checks into errors.
class Net : Immovable {
 public:
  // The job has read `start` samples so far, and reads `round_batches` batches in each round.
  Net(Replica& replica, const CompiledNet& net, Index start, Index round_batches)
      : Net(replica, net, shard_of(replica.world, net, start, round_batches)) {}

  Net(Replica& replica, const CompiledNet& net, const Shard& shard);

  static Shard shard_of(const World& world, const CompiledNet& net, Index start,
                        Index round_batches);

  const Shard& shard() const { return shard_; }

  double seconds_waited_for_batches() const { return batches_.seconds_waited(); }

  // Each of these queues work that ends in one report.
  void enqueue_step(StepSize size, Requests requests = {});
  // The same, but it waits for each plan, to see where its time goes.
  std::vector<PlanSpans> trace_step(StepSize size, Requests requests = {});
  // One batch and no update, which changes nothing in the State.
  void enqueue_pass();

  // The recurrent state of all ranks, which all call this.
  wire::RunPosition::RecurrentState gather_recurrent_state();
  // Takes this rank's streams from that. False if the job has other streams now.
  bool scatter_recurrent_state(const wire::RunPosition::RecurrentState& all);

  // Takes the state of its streams from the first ones of the same net at a larger batch.
  void continue_streams(Net& earlier);

  // Forgets the recurrent state.
  void restart_streams();

  // What is wrong with the first damaged record for which nothing stood in, if there was one.
  const std::string& damage() const { return damage_; }

  std::size_t pending_results() const { return executor_.pending_results(); }
  StepResult take_result();

 private:
  // Makes the next batch the input of pass `pass`.
  void load_batch(int pass, StepSize size = {}, Requests requests = {});
  std::string describe(const StepResult::FailedCheck& failed) const;

  Replica& replica_;
  const CompiledNet& net_;
  const Shard shard_;
  Batches batches_;  // It outlives the uploads from its buffers.
  Executor executor_;
  std::size_t loaded_ = 0;
  std::string damage_;
};

}  // namespace learner
