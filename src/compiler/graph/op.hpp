#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.hpp"
#include "compiler/graph/tensor.hpp"

namespace learner::compiler {

// What a rank asks of the whole job. These are floats because they are summed with the gradients.
struct Requests {
  float stop = 0;
  float snapshot = 0;
};

// What the solver's schedules give one step.
struct StepSize {
  float rate = 0;
  float momentum = 0;
  float history_gain = 1;  // What a warm-up multiplies the history by, beside the momentum.
  float correction = 1;    // Adam's factor of the rate, for means that started at 0.
};

// All that changes from one pass to the next, apart from the batch. It travels at the head of the
// batch and is read from device memory, so that a plan's launches never change.
struct PassValues {
  std::uint64_t seed = 0;
  Index first_sample = 0;  // The global number of the batch's first sample.
  // That of the whole batch, of which this pass may have one rank's part or one micro-batch.
  Index first_of_whole = 0;
  StepSize size = {};
  std::int32_t pass = 0;  // Within the step, which has one for each slice of each batch.
  Requests requests = {};
};

// The first bad value that a kernel met in the user's data.
struct Fault {
  Index first_sample;  // Of the batch.
  Index position;      // Within the tensor.
  float value;
  std::int32_t is_set;
};

class Backward;

// Batches arrive on `upload`. Activations leave for the host on `offload`, and return on `fetch`.
enum class StreamId { compute, communication, upload, offload, fetch };
constexpr std::size_t kStreamCount = 5;

// Some of an op's operands, by position.
struct OperandSet {
  std::vector<std::size_t> inputs = {}, outputs = {};
};

// What passes and plans need to know of an op, without knowing the op.
struct OpTraits {
  std::string name;
  bool differentiable = false;
  // Inputs whose memory output 0 may take over, because each value is read before it is written.
  std::vector<std::size_t> overwrites = {};
  // Outputs from this one on are left out when nothing reads them.
  std::size_t first_optional_output = SIZE_MAX;
  std::size_t scratch_bytes = 0;
  // Output 0 is input 0 under another shape, and nothing runs.
  bool is_view = false;
  // A sample's result depends on the other samples of its batch.
  bool couples_samples = false;
  // It waits for other ranks.
  bool is_collective = false;
  // Of an op that is bound by arithmetic and not by memory.
  double flops = 0;
  // Activations and their gradients, which may be bf16. Statistics and losses never are.
  OperandSet bf16_operands = {};
  // Matrices with rows of `row_length`, which may be columns of a wider one.
  OperandSet strided = {};
  Index row_length = 0;
};

// An immutable description of one computation. Its tensors are in the Node that holds it.
class Op {
 public:
  virtual ~Op();
  virtual OpTraits traits() const = 0;
  // Emits the ops that compute the gradients of the inputs. Differentiable ops override it.
  virtual void differentiate(Backward& backward) const;
};

// The memory of a node's tensors, as its kernel sees it. An absent tensor is a null pointer.
struct Arguments {
  struct Operand {
    void* data = nullptr;
    ElementType type = ElementType::f32;
    Index row_stride = 0;      // 0 unless it is columns of a wider matrix.
    bool is_in_arena = false;  // It then holds nothing between two steps.
  };

  template <class T = float>
  [[gnu::always_inline]] const T* in(std::size_t index) const {
    return static_cast<const T*>(inputs[index].data);
  }
  template <class T = float>
  [[gnu::always_inline]] T* out(std::size_t index) const {
    return static_cast<T*>(outputs[index].data);
  }

  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  bool autotunes =
      true;  // The kernel will run often enough to repay timing a library's algorithms.
};

}  // namespace learner::compiler
