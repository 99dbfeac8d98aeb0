#pragma once

#include <deque>
#include <optional>
#include <variant>

#include "cuda/cuda.hpp"
#include "cuda/cudnn_backend.hpp"
#include "ops/convolution.hpp"

namespace learner::cuda {

// What cuDNN plans for: the GPU of a handle, or one that JSON describes, which need not be here.
using PlanningGpu = std::variant<cudnnHandle_t, std::string>;

// cuDNN's first choice of engine among those that suit the settings and fit the workspace.
class ConvolutionPlan : Immovable {
 public:
  ConvolutionPlan(const ops::Convolution::Form& form, PlanningGpu gpu, const Settings& settings,
                  std::size_t workspace_limit);

  std::size_t workspace_bytes() const { return workspace_bytes_; }
  bool uses_tensor_cores() const { return has_note(CUDNN_NUMERICAL_NOTE_TENSOR_CORE); }
  bool is_deterministic() const { return !has_note(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC); }

  // Fixes the addresses. After that, `execute` queues it on the handle's stream.
  void bind(const ops::Convolution::Operands& operands, void* workspace);
  void execute() const;

 private:
  Descriptor& make(cudnnBackendDescriptorType_t kind) { return parts_.emplace_back(kind); }
  const Descriptor& make_tensor(std::int64_t id, const Shape& shape);
  const Descriptor& make_window(const ops::ConvolutionWindow& window);
  const Descriptor& make_graph(const ops::Convolution::Form& form);
  std::vector<Descriptor> candidates(const Descriptor& graph, cudnnBackendHeurMode_t mode);
  bool adopt(Descriptor& configuration, const Settings& settings, std::size_t workspace_limit);
  bool has_note(cudnnBackendNumericalNote_t note) const;

  const PlanningGpu gpu_;
  std::deque<Descriptor> parts_;  // They outlive the plan that was made from them.
  const Descriptor* described_gpu_ = nullptr;
  std::optional<Descriptor> plan_, addresses_;
  std::vector<cudnnBackendNumericalNote_t> notes_;
  std::size_t workspace_bytes_ = 0;
};

// The JSON that describes a GPU of this host to cuDNN.
std::string describe_for_cudnn(int ordinal);

}  // namespace learner::cuda
