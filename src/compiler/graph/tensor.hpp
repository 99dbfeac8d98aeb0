#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/shape.hpp"

namespace learner::compiler {

enum class ElementType { f32, i32, bf16, f16, u8 };

// The two types of 16 bits. Only a GPU has kernels for f16.
constexpr bool is_narrow(ElementType type) {
  return type == ElementType::bf16 || type == ElementType::f16;
}

constexpr std::size_t size_of(ElementType type) {
  if (type == ElementType::u8) return 1;
  return is_narrow(type) ? 2 : 4;
}

// `plain` is Caffe's order. `channels_last` stores axis 1 innermost.
enum class Layout { plain, channels_last };

// The allocations that a plan addresses.
enum class Region {
  arena,      // Values that live within one plan.
  weights,    // The State's parameters.
  history,    // The optimizer state, and the loss scale.
  exchange,   // Gradients, batch statistics, the step's result, and buffers of collectives.
  inputs,     // The pass's values and its batch.
  constants,  // Tables made at compile time.
  derived,    // Kept between passes: values computed from the weights alone, and recurrent state.
  host,       // Pinned memory, where offloaded values wait for backward.
};
constexpr std::size_t kRegionCount = 8;

// Every tensor is aligned to this. cuBLAS and tensor cores need it, and it keeps two tensors from
// sharing a cache line.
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

// Where the samples of a batch lie in a tensor. It is given in memory order, so that it stays valid
// for a view.
struct Samples {
  enum class Kind {
    none,   // The tensor does not depend on the samples, like weights.
    apart,  // It is stored as (outer, count, the rest), with the samples in the middle.
    mixed,  // It depends on the samples in some other way, like their mean.
  };

  bool operator==(const Samples&) const = default;

  bool are_apart() const { return kind == Kind::apart; }
  // Each sample's values are together, in the order of the batch.
  bool are_outermost() const { return are_apart() && outer == 1; }

  // The axis that holds the samples when the tensor has this shape, if a single axis does.
  std::optional<std::size_t> axis_in(const Shape& shape) const;

  // Where the samples lie after each of the matrices is transposed.
  Samples transposed(Index matrices, Index rows, Index columns) const;
  // Where the samples lie after the middle axis of (before, from, the rest) is resized to `to`.
  Samples resized(Index before, Index from, Index to) const;

  Kind kind = Kind::none;
  Index outer = 1;
  Index count = 1;
};

constexpr Samples kMixedSamples{Samples::Kind::mixed};

struct Tensor {
  Shape shape;
  Layout layout = Layout::plain;
  ElementType type = ElementType::f32;
  Address address = {};
  std::optional<Columns> within = {};  // If set, it has no memory of its own.
  Samples samples = {};

  // Its axes from the outermost in memory to the innermost.
  Shape stored_shape() const;
  // Where the samples would lie in the plain layout.
  Samples samples_in_caffe_order() const;
  std::optional<std::size_t> sample_axis() const { return samples_in_caffe_order().axis_in(shape); }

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

// Puts a list with an entry for each axis into the order of memory, from the outermost axis.
Shape as_stored(Shape axes, Layout layout);

// The product of the axes that are stored outside `axis`.
Index rows_outside(const Shape& shape, Layout layout, std::size_t axis);

// The stride along each axis of a channels-last tensor of two or more axes.
Shape channels_last_strides(const Shape& shape);

// Reorders values on the host, from Caffe's order to `layout` and back.
std::vector<float> to_stored_order(std::vector<float> values, const Shape& shape, Layout layout);
std::vector<float> to_caffe_order(std::vector<float> values, const Shape& shape, Layout layout);

}  // namespace learner::compiler

namespace learner {
namespace compiler::ops {}
// Layers, devices and the loader all use ops, so the namespace has a short name everywhere.
namespace ops = compiler::ops;  // NOLINT(misc-unused-alias-decls)
}  // namespace learner
