#pragma once

#include <optional>

#include "backend/runtime/executor.hpp"
#include "data/loader/loader.hpp"
#include "distributed/comm/world.hpp"
#include "engine/model.hpp"

namespace learner::engine {

// Copies the sources' samples from the inputs of one plan to those of another of the same net,
// except for images whose size differs between the two.
void copy_records(const caffe::NetGraph& from, const std::byte* from_buffer,
                  const caffe::NetGraph& to, std::byte* to_buffer);

// One rank's batches of a net, in pinned memory, and the loader that fills them.
class Batches : Immovable {
 public:
  // The loader may fill three buffers in addition to those that are being uploaded.
  static constexpr std::size_t kBuffers = backend::Executor::kInFlight + 3;
  Batches(distributed::World& world, backend::Device& device, const CompiledNet& net,
          std::uint64_t seed, const data::Shard& shard);

  // Both end the job if a read takes longer than the stall timeout.
  ~Batches();
  data::Loader::Batch take();
  // Frees the buffer of the oldest batch that was taken.
  void give_back() { loader_->give_back(); }

  double seconds_waited() const { return seconds_waited_; }

  // By layer, for the sources whose images in `batch` have another size than their first record.
  std::map<std::size_t, caffe::Size> other_sizes(const data::Loader::Batch& batch) const;

  // Writes the samples of `batch` where another plan of the same net has its inputs.
  void copy(const data::Loader::Batch& batch, const caffe::NetGraph& other,
            std::byte* buffer) const;

  // The record that a source put in `row` of the batch that starts at `first_sample`.
  Index record_at(std::size_t layer, Index first_sample, Index row) const;
  std::string describe_record(std::size_t layer, Index first_sample, Index row) const;

 private:
  [[noreturn]] void end_for_stall();

  distributed::World& world_;
  const CompiledNet& net_;
  std::vector<backend::Memory> buffers_;
  std::unique_ptr<data::Loader> loader_;
  double seconds_waited_ = 0;
};

}  // namespace learner::engine
