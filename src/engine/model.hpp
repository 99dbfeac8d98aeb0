#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "backend/runtime/device.hpp"
#include "base/owned.hpp"
#include "caffe/layers/net_graph.hpp"
#include "compiler/plan/compile.hpp"
#include "data/sources/open_source.hpp"
#include "distributed/comm/world.hpp"
#include "engine/memory_summary.hpp"

namespace learner::engine {

// The user's settings for memory fitting.
struct MemoryOptions {
  std::optional<Index> limit = {};  // The limit on a rank's device memory.
  double share = 1;                 // The fraction of that limit to aim for, if it can be reached.
  bool accumulates = true;
  bool checkpoints = true;  // Allows both activation checkpointing and offloading.
  Index least_offloaded_bytes = 0;
};

// The memory that one rank has for a model, and what it needs in addition to the model's plans.
struct Budget {
  static constexpr Index kUnlimited = Index{1} << 60;

  Index device_bytes() const {
    return std::min(options.limit.value_or(kUnlimited), free_device_bytes);
  }

  MemoryOptions options = {};
  Index free_device_bytes = kUnlimited;
  Index free_host_bytes = kUnlimited;
  bool marks_weights = false;  // The device holds a second copy of the weights.
  double states_on_host = 0;   // Copies of the weights and the optimizer state, for snapshots.
  // The training net's micro-batch count in the run that this one resumes. Another count would
  // round differently.
  std::optional<int> earlier_micro_batches = {};
  // Every rank calls it at the same points, so that all make the same choices.
  std::function<Index(Index)> least_of_ranks = [](Index own) { return own; };
};

// The budget from the memory that is free now, on the rank that has the least. Every rank calls it.
Budget budget_on(distributed::World& world, const backend::Device& device,
                 const MemoryOptions& options);

// What a plan is compiled for.
struct PlanKey {
  enum class Mode {
    forward,   // Also runs backward, as far as the request fetches gradients.
    train,     // Forward, backward, the exchange of gradients and the update.
    diagnose,  // Like `train`, but without the update.
  };

  auto operator<=>(const PlanKey&) const = default;

  caffe::NetRequest request = {};  // Its batch is that of one micro-batch.
  Mode mode = Mode::forward;
  int micro_batches = 1;
};

struct CompiledNet {
  // The samples of all micro-batches.
  Index batch() const { return net.graph.batch * program.micro_batches; }

  // The values of one channel that its BatchNorm layers pool with other ranks. Every rank's share
  // has the same weight there, so the ranks must agree on this number.
  Index shared_statistics_rows() const;

  caffe::NetGraph net;  // Its graph is that of one micro-batch.
  std::vector<std::shared_ptr<const data::Source>> sources;  // One for each of net.data.
  compiler::Program program;
  PlanKey key = {};
  MemoryFitSummary memory_fit = {};
  std::vector<std::size_t> leaders = {};  // For each source, as pair_sources gives them.
};

// Everything that a model is made from. The first net is trained, if `options` say so and it has a
// loss. The others run forward, and share its parameters by layer name.
struct ModelSpec {
  std::vector<caffe::NetSpec> specs;
  data::OpenSource open_source;
  compiler::Target target;
  compiler::CompileOptions options = {};
  Budget budget = {};
  // For the first nets. Layers that they leave out get no parameters.
  std::vector<caffe::NetRequest> requests = {};
};

// The nets of a job, their parameters, and the first plan of each, fitted into the memory. It needs
// no device.
struct Model : Immovable {
  struct Trial {};

  // Refuses nets that do not fit the budget.
  explicit Model(const ModelSpec& model_spec);
  Model(std::vector<caffe::NetSpec> specs, data::OpenSource open_source, compiler::Target target,
        compiler::CompileOptions options)
      : Model(ModelSpec{std::move(specs), std::move(open_source), std::move(target),
                        std::move(options)}) {}
  // If the nets do not fit, it makes them as small as possible instead of throwing.
  Model(Trial tag, const ModelSpec& model_spec);

  // A net's graph for another request, on the same parameters and sources.
  caffe::NetGraph rebuild(std::size_t index, const caffe::NetRequest& request) const;
  // Another plan of a net. It throws if that does not fit. Unlike the first plans, it involves no
  // other rank.
  CompiledNet recompile(std::size_t index, const PlanKey& key) const;

  MemoryUse memory_use() const;
  // What is left of this rank's budget for the arena, after everything else that the nets need.
  compiler::ArenaRoom own_room(Index device_bytes) const;
  // The minimum of own_room over the ranks. All ranks must call it.
  compiler::ArenaRoom room_within(Index device_bytes) const;

  const std::vector<caffe::NetSpec> specs;
  const Budget budget;
  const bool shares_host_memory;
  compiler::Target target;
  compiler::CompileOptions options;
  compiler::ParameterTable table;
  compiler::StateLayout layout;
  std::deque<CompiledNet> nets;
  bool fits = false;
  std::size_t unfitted_bytes = 0;  // On the device, without memory fitting.
};

// The largest batch of one of the model's nets, up to `most`, with which all of them fit its
// budget. 0 if there is none. With `caps_others`, no other net has a larger one.
Index largest_batch(const ModelSpec& model_spec, std::size_t net, Index most = INT32_MAX,
                    bool caps_others = false);

// Throws an error that says what the model needs, what takes the most memory, and what would fit.
[[noreturn]] void refuse_for_memory(const Model& model, const ModelSpec& model_spec);

// Data layers that feed the same layer hold parts of the same samples, such as images and their
// masks. For each data layer, this returns the first data layer that it is paired with.
//
// It throws if paired sources have unequal counts or are out of step, if a layer would get pixels
// that were cropped or mirrored in different ways, or if resizing would blend a mask's classes.
std::vector<std::size_t> pair_sources(const CompiledNet& compiled);

}  // namespace learner::engine
