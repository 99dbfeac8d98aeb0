#pragma once

#include <deque>
#include <variant>

#include "backend/cuda/cuda.hpp"
#include "backend/cuda/cudnn_backend.hpp"
#include "compiler/ops/convolution.hpp"

namespace learner::backend::cuda {

// What cuDNN plans for: the GPU of a handle, or one that JSON describes, which need not be here.
using PlanningGpu = std::variant<cudnnHandle_t, std::string>;

// cuDNN's first few precompiled engines for a convolution, with its bias and ReLU if it has them,
// among those that suit the settings and fit the workspace. They are in the order of its
// heuristics: up to `most_engines` from the first list that has any, and a third as many from each
// later one.
class ConvolutionPlans : Immovable {
 public:
  struct Engine {
    bool has_note(cudnnBackendNumericalNote_t note) const;
    bool uses_tensor_cores() const { return has_note(CUDNN_NUMERICAL_NOTE_TENSOR_CORE); }
    bool is_deterministic() const { return !has_note(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC); }

    Descriptor plan;
    // cuDNN's number for the engine. Several plans may use one engine with different settings.
    std::int64_t number;
    std::vector<cudnnBackendNumericalNote_t> notes;
  };

  // A few large groups can be faster when each runs as a separate convolution of its channels.
  enum class Groups { together, apart };
  static bool can_run_groups_apart(const ops::Convolution::Params& params);

  ConvolutionPlans(const ops::Convolution::Params& params, PlanningGpu gpu,
                   const Settings& settings, std::size_t workspace_limit,
                   std::size_t most_engines = 1, Groups groups = Groups::together);

  const std::vector<Engine>& engines() const { return engines_; }

  // Binds the operands' addresses. After that, `execute` queues the plan on the handle's stream.
  void bind(const ops::Convolution::Operands& operands, void* workspace);
  void execute(std::size_t engine) const;

 private:
  Descriptor& make(cudnnBackendDescriptorType_t kind) { return parts_.emplace_back(kind); }
  const Descriptor& make_tensor(std::int64_t id, const Shape& shape, compiler::ElementType stored);
  const Descriptor& make_window(const ops::ConvolutionWindow& window);
  const Descriptor& make_pointwise(cudnnPointwiseMode_t mode, const Descriptor& x,
                                   const Descriptor* b, const Descriptor& y);
  const Descriptor& make_graph(const ops::Convolution::Params& params);
  std::vector<Descriptor> candidates(const Descriptor& graph, cudnnBackendHeurMode_t mode);
  void consider(Descriptor& configuration, const Settings& settings, std::size_t workspace_limit,
                bool must_be_new);

  const ops::Convolution::Params params_;
  const Index runs_;
  const PlanningGpu gpu_;
  std::deque<Descriptor> parts_;  // These must outlive the plans that were made from them.
  const Descriptor* described_gpu_ = nullptr;
  std::vector<Engine> engines_;
  std::vector<Descriptor> addresses_;  // For each run.
};

// The JSON that describes a GPU of this host to cuDNN.
std::string describe_for_cudnn(int ordinal);

}  // namespace learner::backend::cuda
