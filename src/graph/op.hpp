#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "graph/tensor.hpp"

namespace learner {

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
  OperandSet narrow = {};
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
};

}  // namespace learner
