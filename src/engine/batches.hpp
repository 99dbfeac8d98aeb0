#pragma once

#include <optional>

#include "backend/runtime/executor.hpp"
#include "data/loader/loader.hpp"
#include "distributed/comm/world.hpp"
#include "engine/model.hpp"

namespace learner {

// One rank's batches of a net, in pinned memory, and the loader that fills them.
class Batches : Immovable {
 public:
  // The loader may fill three beyond those that are being uploaded.
  static constexpr std::size_t kBuffers = Executor::kInFlight + 3;
  Batches(World& world, Device& device, const CompiledNet& net, std::uint64_t seed,
          const Shard& shard);

  // Both end the job if a read takes longer than the stall timeout.
  ~Batches();
  Loader::Batch take();
  // Frees the buffer of the oldest one that was taken.
  void give_back() { loader_->give_back(); }

  double seconds_waited() const { return seconds_waited_; }

  // The record that a data layer put in `row` of the batch that starts at `first_sample`.
  std::string describe_record(std::size_t data_layer, Index first_sample, Index row) const;

 private:
  [[noreturn]] void end_for_stall() const;

  World& world_;
  const CompiledNet& net_;
  std::vector<Memory> buffers_;
  std::optional<Loader> loader_;
  double seconds_waited_ = 0;
};

}  // namespace learner
