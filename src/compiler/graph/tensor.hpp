#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/shape.hpp"

namespace learner {

enum class ElementType { f32, i32, bf16, u8 };

constexpr std::size_t size_of(ElementType type) {
  if (type == ElementType::u8) return 1;
  return type == ElementType::bf16 ? 2 : 4;
}

// `plain` is Caffe's order. `channels_last` stores axis 1 innermost.
enum class Layout { plain, channels_last };

// The allocations that a plan addresses.
enum class Region {
  arena,      // Values that live within one plan.
  weights,    // The State's parameters.
  history,    // The State's momentum.
  exchange,   // Gradients, batch statistics, the step's report, and what collectives work on.
  inputs,     // The pass's values and its batch.
  constants,  // Tables that compiling made.
  derived,    // What a net keeps between passes: values of the weights alone, and recurrent state.
  host,       // Pinned memory, where offloaded values wait for backward.
};
constexpr std::size_t kRegionCount = 8;

// Of every tensor. cuBLAS and tensor cores want it, and no two tensors share a cache line.
constexpr std::size_t kAlignment = 256;

struct Address {
  Region region = Region::arena;
  std::size_t offset = 0;  // In the arena, placement sets it.
};

enum class TensorId : std::uint32_t { none = UINT32_MAX };

// A TensorId as an index into a vector with an entry for each tensor.
constexpr std::size_t slot(TensorId id) { return static_cast<std::size_t>(id); }

// The place of a tensor that is some columns of a wider one in the arena.
struct Columns {
  TensorId whole;
  Index first, row_stride;
};

struct Tensor {
  Shape shape;
  Layout layout = Layout::plain;
  ElementType type = ElementType::f32;
  Address address = {};
  std::optional<Columns> within = {};  // It then has no memory of its own.

  Index count() const { return element_count(shape); }
  std::size_t bytes() const { return count() * size_of(type); }
  bool in_arena() const { return address.region == Region::arena; }
};

// A shape's values as (outer, channels, inner), which is how the two layouts differ.
struct ChannelSplit {
  explicit ChannelSplit(const Shape& shape);
  bool layouts_agree() const { return channels == 1 || inner == 1; }

  Index outer = 1;
  Index channels = 1;
  Index inner = 1;
};

// The step in memory along each axis of a channels-last tensor of two or more axes.
Shape channels_last_strides(const Shape& shape);

// Reorders values on the host, from Caffe's order to `layout` and back.
std::vector<float> to_stored_order(std::vector<float> values, const Shape& shape, Layout layout);
std::vector<float> to_caffe_order(std::vector<float> values, const Shape& shape, Layout layout);

}  // namespace learner
