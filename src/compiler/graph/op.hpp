#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.hpp"
#include "compiler/graph/tensor.hpp"

namespace learner::compiler {

// A rank's requests to the whole job. They are floats because they are summed with the gradients.
struct Requests {
  float stop = 0;
  float snapshot = 0;
};

// The values that the solver's schedules give for one step.
struct StepSize {
  float rate = 0;
  float momentum = 0;
  float history_gain = 1;   // An extra multiplier of the momentum buffer during a warm-up.
  float correction = 1;     // Adam's bias correction of the learning rate.
  float average_decay = 0;  // The fraction of the weights' average that is kept.
};

// Everything that changes from one pass to the next, apart from the batch. It is uploaded in front
// of the batch and read from device memory, so that a plan's kernel launches never change.
struct PassValues {
  std::uint64_t seed = 0;
  Index first_sample = 0;  // The global number of the batch's first sample.
  // The first sample of the whole batch. This pass may have only one rank's part, or one
  // micro-batch.
  Index first_of_whole = 0;
  StepSize size = {};
  // The index within the step, which has one pass for each micro-batch of each batch.
  std::int32_t pass = 0;
  Requests requests = {};
};

// The first bad value that a kernel found in the user's data.
struct Fault {
  Index first_sample;  // The first sample of the batch.
  Index position;      // Within the tensor.
  float value;
  std::int32_t is_set;
};

class Backward;

// Batches arrive on `upload`. Activations leave for the host on `offload`, and return on `fetch`.
enum class StreamId { compute, communication, upload, offload, fetch, weight_gradients };
constexpr std::size_t kStreamCount = 6;

// Whether the stream's work shares the device's cores and the bandwidth of its memory.
constexpr bool computes(StreamId stream) {
  return stream == StreamId::compute || stream == StreamId::weight_gradients;
}

// Some of an op's operands, by position.
struct OperandSet {
  std::vector<std::size_t> inputs = {}, outputs = {};
};

// How an op's work divides into `rows` equal parts, each of which touches only the same part of
// these operands. It reads and writes its other operands as a whole.
struct ByRows {
  Index rows = 0;  // 0 if its work does not divide.
  OperandSet operands = {};
  bool sums_columns = false;  // If so, each part may also read the first row.
  // An input that it reads from start to end, and can ask for a part at a time.
  std::optional<std::size_t> fed_input = {};
};

// What compiler passes and plans need to know about an op, without knowing its type.
struct OpTraits {
  std::string name;
  bool differentiable = false;
  // Inputs whose memory output 0 may take over, because each value is read before it is written.
  std::vector<std::size_t> overwrites = {};
  // Outputs from this one on are left out when nothing reads them.
  std::size_t first_optional_output = SIZE_MAX;
  std::size_t scratch_bytes = 0;
  // Output 0 is input 0 with another shape, and no kernel runs.
  bool is_view = false;
  // A sample's result depends on the other samples of its batch.
  bool couples_samples = false;
  // It waits for other ranks.
  bool is_collective = false;
  // Set for an op that is compute-bound rather than memory-bound.
  double flops = 0;
  // Activations and their gradients, which may be bf16 or fp16. Statistics and losses never are.
  OperandSet narrow_operands = {};
  // Matrices with rows of `row_length`, which may be columns of a wider one.
  OperandSet strided = {};
  Index row_length = 0;
  ByRows by_rows = {};
  // Ordinary inputs can give results beyond the range of fp16, so its operands never have that
  // type.
  bool has_wide_range = false;
  // It runs in every pass, even if nothing reads its outputs.
  bool has_side_effects = false;
  // Every backward pass computes the gradients of this many of its first inputs, needed or not.
  std::size_t forced_gradients = 0;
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
    bool is_in_arena = false;  // If so, it holds nothing between two steps.
    std::size_t bytes = 0;     // A plan gives this; other callers need not.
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
  bool autotunes = true;  // Whether the kernel runs often enough to justify autotuning.
};

}  // namespace learner::compiler
