// The ops that work on the spatial axes: convolutions, pooling and resizing.

#include <cmath>
#include <numeric>

#include "models/importer/translation.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models::importer {
namespace {

// Each list has a number for each spatial axis.
struct Window {
  Index span(std::size_t axis) const { return (kernel[axis] - 1) * dilation[axis] + 1; }
  bool is_even() const { return before == after; }

  Shape kernel, stride, dilation, before, after;
};

Window window_of(Translation& t, const Node& node, const Shape& kernel) {
  constexpr Index kLargest = 1 << 15;
  const Value& x = node[0];
  const std::size_t axes = kernel.size();
  for (Index axis = 1; axis < x.rank(); ++axis) t.working_axis(x, axis);
  const Shape pads = node.integers("pads").value_or(Shape(2 * axes));
  Window w{kernel,
           node.integers("strides").value_or(Shape(axes, 1)),
           node.integers("dilations").value_or(Shape(axes, 1)),
           {},
           {}};
  const auto fits = [](const Shape& list, std::size_t size, Index least) {
    return list.size() == size && std::ranges::all_of(list, [&](Index value) {
             return value >= least && value <= kLargest;
           });
  };
  if (axes == 0 || x.shape.size() != axes + 2 || !fits(kernel, axes, 1) ||
      !fits(w.stride, axes, 1) || !fits(w.dilation, axes, 1) || !fits(pads, 2 * axes, 0))
    unsupported("whose window does not fit its input");
  const std::string mode = node.text("auto_pad", "NOTSET");
  for (std::size_t i = 0; i < axes; ++i) {
    const Index size = x.shape[i + 2];
    const Index both =
        std::max<Index>((divide_up(size, w.stride[i]) - 1) * w.stride[i] + w.span(i) - size, 0);
    const Index first = mode == "SAME_UPPER" ? both / 2 : both - both / 2;
    w.before.push_back(mode.starts_with("SAME") ? first : pads[i]);
    w.after.push_back(mode.starts_with("SAME") ? both - first : pads[axes + i]);
  }
  return w;
}

Shape after_channels(Shape spatial) {
  spatial.insert(spatial.begin(), 2, 0);
  return spatial;
}

// Moves the padding from the window into a layer of its own.
Value padded_first(Translation& t, const Value& x, Window& w, const char* mode) {
  const Shape none(w.kernel.size());
  return pad(t, x, after_channels(std::exchange(w.before, none)),
             after_channels(std::exchange(w.after, none)), mode);
}

// Nothing for the usual value, and one number if all are equal.
std::string sides_text(const char* field, Shape sides, Index usual) {
  if (std::ranges::count(sides, sides.front()) == std::ssize(sides))
    sides.resize(sides.front() == usual ? 0 : 1);
  return list_text(field, sides) + ' ';
}

Value convolution_layer(Translation& t, const char* type, const Value& x, const Node& node,
                        const Window& w, Index outputs) {
  const Value& filters = node[1];
  const Index groups = node.integer("group", 1);
  Value y = t.emit(
      type, {x},
      fmt::format("{} convolution_param {{ num_output: {} bias_term: false {} {} {} {} {} }}",
                  t.param_for(filters), outputs, sides_text("kernel_size", w.kernel, 0),
                  sides_text("stride", w.stride, 1), sides_text("pad", w.before, 0),
                  sides_text("dilation", w.dilation, 1), sides_text("group", {groups}, 1)),
      {filters.as_blob()});
  y.has_one_reader = true;
  return y;
}

Value with_bias(Translation& t, const Value& y, const Node& node) {
  return node.has(2) ? t.apply("Add", {y, along_axis(t, node[2], 1, y.rank())}) : y;
}

Shape kernel_of(const Value& filters) {
  if (filters.rank() < 3) unsupported("without spatial axes");
  return {filters.shape.begin() + 2, filters.shape.end()};
}

Value convolution_rule(Translation& t, const Node& node) {
  Window w = window_of(t, node, kernel_of(node[1]));
  const Value x = w.is_even() ? node[0] : padded_first(t, node[0], w, "ZEROS");
  return with_bias(t, convolution_layer(t, "Convolution", x, node, w, node[1].shape[0]), node);
}

Value deconvolution_rule(Translation& t, const Node& node) {
  Window w = window_of(t, node, kernel_of(node[1]));
  const Shape none(w.kernel.size());
  const Shape extra = node.integers("output_padding").value_or(none);
  if (node.attribute("output_shape") != nullptr ||
      node.text("auto_pad", "NOTSET").starts_with("SAME") || extra.size() != none.size())
    unsupported("with an output_shape or auto_pad");
  Shape before = none;
  Shape after = none;
  if (!w.is_even() || extra != none) {
    std::ranges::transform(w.before, before.begin(), std::negate());
    std::ranges::transform(extra, w.after, after.begin(), std::minus());
    w.before = none;
  }
  const Value y = convolution_layer(t, "Deconvolution", node[0], node, w,
                                    node[1].shape[1] * node.integer("group", 1));
  return with_bias(t, pad(t, y, after_channels(before), after_channels(after), "ZEROS"), node);
}

// In ceil mode, a window must still start inside the input or its first padding.
Index pooled_size(const Window& w, std::size_t axis, Index size, bool rounds_up) {
  const Index room = size + w.before[axis] + w.after[axis] - w.kernel[axis];
  if (room < 0) unsupported("whose window is larger than its input");
  const Index steps = rounds_up ? divide_up(room, w.stride[axis]) : room / w.stride[axis];
  return rounds_up && steps * w.stride[axis] >= size + w.before[axis] ? steps : steps + 1;
}

std::string pooling_window_text(const Window& w) {
  if (w.kernel.size() != 2) {
    return fmt::format("kernel_shape {{ {} }} stride_shape {{ {} }} pad_shape {{ {} }}",
                       list_text("dim", w.kernel), list_text("dim", w.stride),
                       list_text("dim", w.before));
  }
  const auto pair = [](const char* one, const char* stem, const Shape& sides) {
    return sides[0] == sides[1] ? fmt::format("{}: {}", one, sides[0])
                                : fmt::format("{0}_h: {1} {0}_w: {2}", stem, sides[0], sides[1]);
  };
  return fmt::format("{} {} {}", pair("kernel_size", "kernel", w.kernel),
                     pair("stride", "stride", w.stride), pair("pad", "pad", w.before));
}

Value pooling_rule(Translation& t, const Node& node) {
  Window w = window_of(t, node, node.integers("kernel_shape").value_or(Shape{}));
  if (std::ranges::max(w.dilation) > 1) unsupported("with dilation");
  const bool is_max = node.proto.op_type() == "MaxPool";
  const bool rounds_up = node.integer("ceil_mode", 0) != 0;
  const bool excludes = !is_max && node.integer("count_include_pad", 0) == 0 &&
                        std::max(std::ranges::max(w.before), std::ranges::max(w.after)) > 0;
  Shape sizes;
  for (std::size_t axis = 0; axis < w.kernel.size(); ++axis)
    sizes.push_back(pooled_size(w, axis, node[0].shape[axis + 2], rounds_up));
  if (excludes && !w.is_even()) unsupported("that leaves out uneven padding");
  // A copy of the edge never changes a maximum.
  Value y = w.is_even() ? node[0] : padded_first(t, node[0], w, is_max ? "EDGE" : "ZEROS");
  y = t.emit("Pooling", {y},
             fmt::format("pooling_param {{ pool: {} {} {} {} }}", is_max ? "MAX" : "AVE",
                         pooling_window_text(w), rounds_up ? "" : "round_mode: FLOOR",
                         excludes ? "exclude_pad: true" : ""));
  Shape surplus(sizes.size());
  for (std::size_t axis = 0; axis < sizes.size(); ++axis)
    surplus[axis] = sizes[axis] - y.shape[axis + 2];
  if (std::ranges::max(surplus) > 0) unsupported("with a window that has only padding");
  return pad(t, y, Shape(y.rank()), after_channels(surplus), "ZEROS");
}

Value lrn_rule(Translation& t, const Node& node) {
  return t.emit("LRN", {node[0]},
                fmt::format("lrn_param {{ local_size: {} alpha: {} beta: {} k: {} }}",
                            node.integer("size", 1), node.number("alpha", 1e-4),
                            node.number("beta", 0.75), node.number("bias", 1)));
}

constexpr double kFloatError = 2e-7;

std::string placing_of(const Node& node) {
  return node.text("coordinate_transformation_mode",
                   node.inputs.size() < 3 ? "asymmetric" : "half_pixel");
}

// The cell that each position of an axis copies.
Shape nearest_cells(Translation& t, const Node& node, Index size, Index new_size, double scale) {
  const bool is_old = node.inputs.size() < 3;
  const std::string placing = placing_of(node);
  const std::string rounding = node.text("nearest_mode", is_old ? "floor" : "round_prefer_floor");
  if (placing != "asymmetric" && placing != "align_corners" && !placing.ends_with("half_pixel"))
    unsupported("with " + placing);
  const auto last = static_cast<double>(size - 1);
  return t
      .tabulate({new_size}, {},
                [&](Index i) {
                  const auto at = static_cast<double>(i);
                  double from = placing == "asymmetric" ? at / scale : (at + 0.5) / scale - 0.5;
                  if (placing == "align_corners")
                    from = at * last / static_cast<double>(std::max<Index>(new_size - 1, 1));
                  // The scale is a float.
                  const double error = std::abs(from) * kFloatError;
                  if (rounding == "floor") return std::clamp(std::floor(from + error), 0.0, last);
                  if (rounding == "ceil") return std::clamp(std::ceil(from - error), 0.0, last);
                  return std::clamp(rounding == "round_prefer_ceil" ? std::floor(from + 0.5)
                                                                    : std::ceil(from - 0.5),
                                    0.0, last);
                })
      .integers();
}

Value resize_rule(Translation& t, const Node& node) {
  const Value& x = node[0];
  const bool has_sizes = node.has(3) && node[3].count() > 0;
  const Numbers& given =
      node[has_sizes ? 3 : std::min<std::size_t>(node.inputs.size() - 1, 2)].values();
  if (std::ssize(given) != x.rank() || x.rank() < 3 || node.integer("antialias", 0) != 0)
    unsupported("of only some axes, or with antialiasing");
  Shape shape;
  Numbers scales;
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const auto size = static_cast<double>(x.shape[axis]);
    scales.push_back(has_sizes ? given[axis] / size : given[axis]);
    shape.push_back(scalar_value(has_sizes ? given[axis] : size * given[axis] * (1 + kFloatError))
                        .integers()
                        .front());
    if (shape.back() != x.shape[axis]) t.working_axis(x, axis);
  }
  check_shape(shape);
  const std::string size = list_text("size", {shape.begin() + 2, shape.end()});
  const bool is_spatial = shape[0] == x.shape[0] && shape[1] == x.shape[1];
  if (node.text("mode", "nearest") == "nearest") {
    Value y = x;
    bool is_as_in_layer = is_spatial && !x.is_constant();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const Shape cells = nearest_cells(t, node, x.shape[axis], shape[axis], scales[axis]);
      for (Index i = 0; i < shape[axis]; ++i)
        is_as_in_layer = is_as_in_layer && cells[i] == i * x.shape[axis] / shape[axis];
      y = select(t, y, axis, cells);
    }
    return is_as_in_layer ? t.emit("Upsample", {x}, fmt::format("upsample_param {{ {} }}", size))
                          : y;
  }
  const std::string placing = placing_of(node);
  const bool aligns = placing == "align_corners";
  bool is_exact = true;
  for (Index axis = 0; axis < x.rank(); ++axis)
    is_exact = is_exact && std::abs(scales[axis] * static_cast<double>(x.shape[axis]) -
                                    static_cast<double>(shape[axis])) < 1e-3;
  if (node.text("mode", "") != "linear" || !is_spatial ||
      !(aligns || (placing.ends_with("half_pixel") && is_exact)))
    unsupported(fmt::format("in the mode {} with {}", node.text("mode", ""), placing));
  return t.emit(
      "Upsample", {x},
      fmt::format("upsample_param {{ {} mode: BILINEAR align_corners: {} }}", size, aligns));
}

}  // namespace

Rules window_rules() {
  return {{"AveragePool", giving_one(pooling_rule)},
          {"Conv", giving_one(convolution_rule)},
          {"ConvTranspose", giving_one(deconvolution_rule)},
          {"LRN", giving_one(lrn_rule)},
          {"MaxPool", giving_one(pooling_rule)},
          {"Resize", giving_one(resize_rule)},
          {"Upsample", giving_one(resize_rule)}};
}

}  // namespace learner::models::importer
