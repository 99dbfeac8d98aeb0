// The ops that move values without changing them.

#include <numeric>

#include "models/importer/translation.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models::importer {
namespace {

Value reshape_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  Shape shape = node[1].integers();
  for (std::size_t axis = 0; axis < std::min(shape.size(), x.shape.size()); ++axis) {
    if (shape[axis] == 0 && node.integer("allowzero", 0) == 0) shape[axis] = x.shape[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    check_shape(shape);
    *open = x.count() / element_count(shape);
  }
  const std::optional<Value> normalised = recovered_group_norm(t, x, shape);
  return normalised ? *normalised : reshape(t, x, shape);
}

Value flatten_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const Index given = node.integer("axis", 1);
  const std::size_t axis = given == x.rank() ? given : canonical_axis(x.shape, given);
  return reshape(t, x,
                 {element_count(x.shape, 0, axis), element_count(x.shape, axis, x.shape.size())});
}

Value squeeze_rule(Translation& t, const Node& node) {
  Shape shape = node[0].shape;
  const std::optional<Shape> axes = node.integers("axes", 1);
  for (const Index axis : axes.value_or(Shape{})) shape[canonical_axis(shape, axis)] = -1;
  std::erase(shape, axes ? -1 : 1);
  return reshape(t, node[0], shape);
}

Value unsqueeze_rule(Translation& t, const Node& node) {
  const Shape axes = node.integers("axes", 1).value_or(Shape{});
  Shape shape(node[0].shape.size() + axes.size(), -1);
  for (const Index axis : axes) shape[canonical_axis(shape, axis)] = 1;
  for (const Index size : node[0].shape) *std::ranges::find(shape, -1) = size;
  return reshape(t, node[0], shape);
}

Value transpose_rule(Translation& t, const Node& node) {
  return transpose(
      t, node[0],
      node.integers("perm").value_or(steps_from(t, node[0].rank() - 1, node[0].rank(), -1)));
}

Value expand_rule(Translation& t, const Node& node) {
  const Value target{.shape = node[1].integers()};
  check_tensor_shape(target.shape);
  return expand(t, node[0], common_shape({node[0], target}));
}

Value tile_rule(Translation& t, const Node& node) {
  Value x = node[0];
  const Shape repeats = node[1].integers();
  if (std::ssize(repeats) != x.rank()) unsupported("without one count for each axis");
  check_shape(repeats);
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
    if (repeats[axis] == 1) continue;
    const Index size = x.shape[axis];
    if (x.is_constant()) {
      Shape positions = steps_from(t, 0, size * repeats[axis]);
      for (Index& position : positions) position %= size;
      x = select(t, x, axis, positions);
    } else {
      x = t.emit("Tile", {x},
                 fmt::format("tile_param {{ axis: {} tiles: {} }}",
                             t.working_axis(x, static_cast<Index>(axis)), repeats[axis]));
    }
  }
  return x;
}

Value slice_rule(Translation& t, const Node& node) {
  Value x = node[0];
  const Shape starts = node.integers("starts", 1).value_or(Shape{});
  const Shape ends = node.integers("ends", 2).value_or(Shape{});
  const Shape axes = node.integers("axes", 3).value_or(steps_from(t, 0, std::ssize(starts)));
  const Shape steps = node.integers("steps", 4).value_or(Shape(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::ssize(starts) > x.rank() ||
      std::ranges::count(steps, 0) > 0)
    unsupported("whose starts, ends, axes and steps do not match");
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = canonical_axis(x.shape, axes[i]);
    const Index size = x.shape[axis];
    const Index back = steps[i] < 0 ? 1 : 0;
    const auto bound = [&](Index at) {
      return std::clamp<Index>(at < 0 ? at + size : at, -back, size - back);
    };
    const Index span = std::max<Index>((bound(ends[i]) - bound(starts[i])) * (1 - 2 * back), 0);
    x = select(t, x, axis,
               steps_from(t, bound(starts[i]), divide_up(span, std::abs(steps[i])), steps[i]));
  }
  return x;
}

Value gather_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const std::size_t axis = canonical_axis(x.shape, node.integer("axis", 0));
  if (!node[1].is_constant() && x.rank() == 2 && axis == 0) {
    return t.emit("Embed", {node[1]},
                  fmt::format("{} embed_param {{ input_dim: {} num_output: {} bias_term: false }}",
                              t.param_for(x), x.shape[0], x.shape[1]),
                  {x.as_blob()});
  }
  Shape positions = node[1].integers();
  for (Index& position : positions) position += position < 0 ? x.shape[axis] : 0;
  Shape shape = x.shape;
  shape.insert(shape.erase(shape.begin() + static_cast<Index>(axis)), node[1].shape.begin(),
               node[1].shape.end());
  // It takes the one sample out of a batch, though no value moves.
  if (positions.size() == 1) t.working_axis(x, static_cast<Index>(axis));
  return reshape(t, select(t, x, axis, positions), shape);
}

constexpr Index kMostParts = 4096;

Values parts_of(Translation& t, const Value& x, Index given_axis, const Shape& sizes) {
  const std::size_t axis = t.working_axis(x, given_axis);
  const auto fits = [&](Index size) { return size >= 0 && size <= x.shape[axis]; };
  if (sizes.empty() || !std::ranges::all_of(sizes, fits) ||
      std::reduce(sizes.begin(), sizes.end()) != x.shape[axis])
    unsupported("into parts that do not add up to its axis");
  if (std::ssize(sizes) > kMostParts)
    unsupported(fmt::format("into more than {} parts", kMostParts));
  Shape starts(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), Index{0});
  Values parts;
  if (x.is_constant() || sizes.size() == 1 || std::ranges::count(sizes, 0) > 0) {
    for (std::size_t i = 0; i < sizes.size(); ++i)
      parts.push_back(select(t, x, axis, steps_from(t, starts[i], sizes[i])));
    return parts;
  }
  const std::string settings =
      fmt::format("slice_param {{ axis: {} {} }}", axis,
                  list_text("slice_point", {starts.begin() + 1, starts.end()}));
  for (const Name& top :
       t.net.add_with_tops(t.layer_name, "Slice", t.blob_of(x), settings, std::ssize(sizes)))
    parts.push_back(t.top(top, x.batch, x.is_integer));
  return parts;
}

// The last may be shorter.
Shape chunks_of(Index total, Index size) {
  if (size < 1 || total > size * kMostParts)
    unsupported(fmt::format("into more than {} parts", kMostParts));
  Shape sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return sizes;
}

Values split_rule(Translation& t, const Node& node) {
  const Index axis = node.integer("axis", 0);
  const Index total = node[0].shape[canonical_axis(node[0].shape, axis)];
  const std::optional<Shape> sizes = node.integers("split", 1);
  return parts_of(
      t, node[0], axis,
      sizes ? *sizes : chunks_of(total, divide_up<Index>(total, node.proto.output_size())));
}

Value split_to_sequence_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const auto axis = static_cast<Index>(canonical_axis(x.shape, node.integer("axis", 0)));
  const Shape given = node.has(1) ? node[1].integers() : Shape{1};
  Values parts =
      parts_of(t, x, axis,
               node.has(1) && node[1].rank() > 0 ? given : chunks_of(x.shape[axis], given.front()));
  for (Value& part : parts) {
    if (!node.has(1) && node.integer("keepdims", 1) == 0)
      part = t.apply("Squeeze", {part, integers_value({axis})});
    part.has_one_reader = false;
  }
  return {.items = std::make_shared<Values>(std::move(parts))};
}

Value sequence_item_rule(Translation& t, const Node& node) {
  const Index index = reshape(t, node[1], {1}).integers().front();
  const Index count = node[0].items ? std::ssize(*node[0].items) : 0;
  if (index < -count || index >= count) unsupported("outside its sequence");
  return (*node[0].items)[index < 0 ? index + count : index];
}

// Gives a constant, such as a class token, one copy for each sample of `model`.
Value for_each_sample(Translation& t, const Value& constant, const Value& model, BatchPlace place) {
  const std::optional<Value> one = of_one_sample(t, constant, place);
  if (!one || model.shape[place.axis] != t.batch) {
    t.fix_batch();
    return constant;
  }
  return t.emit("Expand", {*one, model},
                fmt::format("expand_param {{ shape {{ {} }} }}",
                            list_text("dim", resized_axis(constant.shape, place.axis, 0))));
}

Value concat_rule(Translation& t, const Node& node) {
  Values parts;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (node[i].count() > 0) parts.push_back(node[i]);
  }
  if (parts.size() < 2) return parts.empty() ? node[0] : parts.front();
  const std::size_t axis = canonical_axis(parts.front().shape, node.integer("axis", 0));
  Shape shape = resized_axis(parts.front().shape, axis, 0);
  for (const Value& part : parts) {
    if (part.shape.size() != shape.size() || resized_axis(part.shape, axis, shape[axis]) != shape)
      unsupported("of shapes that do not match");
    shape[axis] += part.shape[axis];
  }
  check_shape(shape);
  if (std::ranges::all_of(parts, &Value::is_constant))
    return joined_constants(t, parts, axis, shape);
  const Value model =
      *std::ranges::max_element(parts, {}, [](const Value& x) { return x.batch.has_value(); });
  t.working_axis(model, static_cast<Index>(axis));
  for (Value& part : parts) {
    if (!part.batch && model.batch && model.batch->axis != axis)
      part = for_each_sample(t, part, model, *model.batch);
  }
  return t.emit("Concat", parts, fmt::format("concat_param {{ axis: {} }}", axis));
}

Value pad_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const Shape pads = node.integers("pads", 1).value_or(Shape{});
  const Shape axes = node.integers("axes", 3).value_or(steps_from(t, 0, x.rank()));
  if (pads.size() != 2 * axes.size()) unsupported("without two numbers for each axis");
  Shape before(x.rank());
  Shape after(x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    before[canonical_axis(x.shape, axes[i])] = pads[i];
    after[canonical_axis(x.shape, axes[i])] = pads[axes.size() + i];
  }
  const std::string mode = node.text("mode", "constant");
  if (mode == "edge" || mode == "reflect")
    return pad(t, x, before, after, mode == "edge" ? "EDGE" : "REFLECT");
  if (mode != "constant") unsupported("in the mode " + mode);
  const double filling = node.has(2) ? node[2].scalar() : node.number("value", 0);
  Value padded = pad(t, x, before, after, "ZEROS");
  if (filling == 0) return padded;
  Value border{.shape = x.shape};
  for (Index axis = 0; axis < x.rank(); ++axis)
    border.shape[axis] = before[axis] == 0 && after[axis] == 0 ? 1 : x.shape[axis];
  border = pad(t, expand(t, scalar_value(1), border.shape), before, after, "ZEROS");
  return t.apply("Add",
                 {padded, t.apply("Where", {border, scalar_value(0), scalar_value(filling)})});
}

Value depth_to_space_rule(Translation& t, const Node& node) {
  const Shape& s = node[0].shape;
  const Index block = node.integer("blocksize", 1);
  if (s.size() != 4 || block < 1 || s[1] < block * block) unsupported("of this shape");
  const Index channels = s[1] / block / block;
  const Value moved =
      node.text("mode", "DCR") == "CRD"
          ? transpose(t, reshape(t, node[0], {s[0], channels, block, block, s[2], s[3]}),
                      {0, 1, 4, 2, 5, 3})
          : transpose(t, reshape(t, node[0], {s[0], block, block, channels, s[2], s[3]}),
                      {0, 3, 4, 1, 5, 2});
  return reshape(t, moved, {s[0], channels, s[2] * block, s[3] * block});
}

}  // namespace

Rules movement_rules() {
  return {{"Concat", giving_one(concat_rule)},
          {"DepthToSpace", giving_one(depth_to_space_rule)},
          {"Expand", giving_one(expand_rule)},
          {"Flatten", giving_one(flatten_rule)},
          {"Gather", giving_one(gather_rule)},
          {"Pad", giving_one(pad_rule)},
          {"Reshape", giving_one(reshape_rule)},
          {"SequenceAt", giving_one(sequence_item_rule)},
          {"Slice", giving_one(slice_rule)},
          {"Split", split_rule},
          {"SplitToSequence", giving_one(split_to_sequence_rule)},
          {"Squeeze", giving_one(squeeze_rule)},
          {"Tile", giving_one(tile_rule)},
          {"Transpose", giving_one(transpose_rule)},
          {"Unsqueeze", giving_one(unsqueeze_rule)}};
}

}  // namespace learner::models::importer
