#pragma once

#include <deque>
#include <map>
#include <memory>

#include "backend/runtime/executor.hpp"
#include "caffe/format/blobs.hpp"
#include "engine/plan_cache.hpp"
#include "engine/replica.hpp"

namespace learner::engine {

// Values on the host, in Caffe's order.
using TopValues = std::map<caffe::TopId, std::shared_ptr<const caffe::Blob>>;

// The parts of the recurrent state, by the layer that has them.
using Streams = std::map<std::size_t, std::vector<std::vector<float>>>;

// All that one pass over a batch reads. With it, a plan that keeps other blobs can repeat the pass.
struct Pass {
  caffe::NetRequest request = {};  // Its shapes and its layers.
  TopValues values = {};           // The caller's inputs, and the tops of host layers.
  // Writes the sources' samples where a plan has its inputs.
  std::function<void(const caffe::NetGraph&, std::byte*)> write_records = {};
  Index first_sample = 0, first_of_whole = 0;
  Streams streams = {};
  std::shared_ptr<const backend::State::HeldWeights> weights = {};
  std::shared_ptr<const CompiledNet> plan = {};  // The one that ran it.
};

// What a step or a pass gives back.
struct PassResult : backend::StepResult {
  std::vector<caffe::Blob> fetched;  // In the order of the request.
  std::shared_ptr<const CompiledNet> plan;
};

// Runs the plans of one net, one after another, and compiles each when it is first needed.
class Runner : Immovable {
 public:
  // For the message about a bad label: names the record in a row of a source's batch.
  using DescribeRecord =
      std::function<std::string(std::size_t layer, Index first_sample, Index row)>;

  Runner(Replica& replica, std::size_t index, backend::HostHandler on_host);

  const std::shared_ptr<const CompiledNet>& first_plan() { return plans_.first().plan; }
  std::size_t cached_plans() const { return plans_.size(); }

  // Makes that plan the one that the calls below run. If it throws, the last one stays.
  void select(const PlanKey& key);
  const std::shared_ptr<const CompiledNet>& selected() const { return selected_; }
  backend::Executor& executor() { return executor_; }

  // Lays out the inputs of a pass, and the gradients that the plan is given. Missing ones are zero.
  std::byte* stage(const Pass& pass, const TopValues& gradients);
  // Makes that buffer, or one of the loader's, the input of the next pass.
  void load(std::byte* buffer, const compiler::PassValues& values);

  // Adds the selected plan's parts to `streams`, or takes them from there.
  void read_streams(Streams& streams);
  void write_streams(const Streams& streams);

  void request_result();
  std::size_t pending_results() const { return pending_.size(); }
  // Throws if a kernel has found a bad label or index.
  PassResult take_result(const DescribeRecord& describe_record = {});
  void discard_results();

 private:
  Replica& replica_;
  PlanCache plans_;
  std::shared_ptr<const CompiledNet> selected_;
  std::deque<std::shared_ptr<const CompiledNet>> pending_;
  std::size_t passes_staged_ = 0;
  std::vector<backend::Buffer> staged_;  // These must outlive the uploads that read from them.
  backend::Executor executor_;
};

}  // namespace learner::engine
