#pragma once

#include "engine/net.hpp"

namespace learner {

// Means over the samples of a test pass.
struct Scores {
  // Takes in the scores of other samples.
  void merge(const Scores& other);

  Index samples = 0;
  double loss = 0;
  std::vector<OutputValues> outputs;
  Recordings recordings = {};  // Of all the samples, on rank 0.
};

// Every rank throws it at the same point.
class DamagedTest : public Error {
 public:
  using Error::Error;
};

// A pass of so many batches from `start`, or without one always from the first record.
Shard test_shard(const World& world, const CompiledNet& net, std::optional<Index> start,
                 Index batches, Index streams);

// For a pass whose results must be of exactly its records. All ranks call it.
void refuse_damage(World& world, const Net& runner);

// Runs test passes of one net. The ranks share the batches, and all get the scores. A text's
// batches each need the state that the last one left, so rank 0 runs them all.
class Tester {
 public:
  // Sees each of this rank's batches.
  using Observer = std::function<void(const StepResult&)>;

  // Without a `start`, each pass starts at the first record.
  Tester(Replica& replica, const CompiledNet& net, Index batches, std::optional<Index> start = 0,
         Observer observe = {});

  // For one last batch of the same net, which is shorter.
  Tester(Replica& replica, const CompiledNet& net, Tester& earlier);

  // Each pass goes on where the last one stopped. `gives_up` is asked every few batches; if it says
  // so on any rank, the scores are of no samples, and the tester must not run again. A damaged
  // record ends it with DamagedTest.
  Scores run(const std::function<bool()>& gives_up = [] { return false; });
  Index position() const { return position_; }
  Net& runner() { return runner_; }

 private:
  Tester(Replica& replica, const CompiledNet& net, const Shard& shard, Observer observe);

  World& world_;
  const CompiledNet& net_;
  Net runner_;
  const Observer observe_;
  Index position_;
};

}  // namespace learner
