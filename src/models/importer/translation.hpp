#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "models/importer/model_file.hpp"
#include "models/nets/net_draft.hpp"

namespace learner::models::importer {

// Where a blob has its samples. Its `axis` is made of `outer` positions for each of which there is
// the whole batch, and perhaps of more positions for each sample.
struct BatchPlace {
  bool operator==(const BatchPlace&) const = default;

  std::size_t axis;
  Index outer = 1;
};

// A blob that is a function of the blob `root` alone, element by element, has these values at some
// fixed points. That shows which activation it is, however an exporter has spelt it.
struct Curve {
  Name root;
  Numbers values;
};

// A tensor of the ONNX graph: a constant, or a blob of the net.
struct Value {
  bool is_constant() const { return numbers != nullptr; }
  Index count() const { return element_count(shape); }
  Index rank() const { return std::ssize(shape); }
  // Each throws unless it is a constant.
  const Numbers& values() const;
  Shape integers() const;
  double scalar() const;
  caffe::Blob as_blob() const;

  Shape shape = {};
  bool is_integer = false;

  std::shared_ptr<const Numbers> numbers = {};
  bool learns = false;
  std::string origin = {};  // The initializer that it comes from, if it learns.

  Name blob = {};
  std::optional<BatchPlace> batch = {};
  std::vector<Curve> curves = {};
  // Ops that have no layer. The value then has no blob, but may be part of a known curve.
  std::set<std::string> lacks = {};
  // Nothing else reads the blob, so its layer may take on the next op.
  bool has_one_reader = false;

  std::shared_ptr<const std::vector<Value>> items = {};  // Of a sequence.
};

using Values = std::vector<Value>;

Value constant_of(ModelFile& file, const TensorProto& tensor);
Value scalar_value(double number);
Value integers_value(const Shape& numbers);

// A node of the graph, with its inputs.
struct Node {
  bool has(std::size_t input) const { return input < inputs.size() && inputs[input].has_value(); }
  const Value& operator[](std::size_t input) const;

  const AttributeProto* attribute(const char* name) const;
  Index integer(const char* name, Index otherwise) const;
  double number(const char* name, double otherwise) const;
  std::string text(const char* name, const char* otherwise) const;
  // Later opsets moved many such lists from an attribute to an input.
  std::optional<Shape> integers(const char* name, std::size_t input = SIZE_MAX) const;

  const NodeProto& proto;
  std::vector<std::optional<Value>> inputs;
};

// Throws the complaint that something of the current node is not supported.
[[noreturn]] void unsupported(const std::string& what);

// A node needs the blob of a value that has none, because of these types of op.
struct Lacking : Error {
  explicit Lacking(std::set<std::string> types)
      : Error("an op has no layer"), types(std::move(types)) {}
  std::set<std::string> types;
};

// The net that is being made from a model.
class Translation {
 public:
  Translation(ModelFile& file, Index batch) : file(file), batch(batch) {}

  Value add_input(const Name& name, const Shape& shape, bool is_integer);
  // Translates a node, or one that is made up of a type and inputs.
  Values apply(const Node& node);
  Value apply(const char* type, const Values& inputs);

  // A constant with `value(i)` at each position i, and the type and origin of `like`.
  Value tabulate(const Shape& shape, const Value& like, const std::function<double(Index)>& value);

  // Adds a layer. Its top has the batch where the first bottom with one has it.
  Value emit(const char* type, const Values& bottoms, const std::string& settings = "",
             Blobs blobs = {});
  // The value of a top, which is noted for `source`.
  Value top(const Name& blob, std::optional<BatchPlace> place, bool is_integer = false);
  // The blob of a value. A constant becomes a Parameter layer.
  Name blob_of(const Value& x);
  // The `param` of a layer's blob that holds a constant. Weights that several nodes use are shared.
  std::string param_for(const Value& constant);

  // The layer that made a value, if it has that type.
  const caffe::LayerParameter* layer_of(const Value& x, std::string_view type) const;
  // A bottom of the layer that made a value.
  Value source(const Value& x, int bottom = 0) const;
  Value value_of(const Name& blob) const { return blobs_.at(blob); }

  // Resolves an axis along which an op works. If the batch is there, its size must stay as it is.
  std::size_t working_axis(const Value& x, Index axis);
  void fix_batch();

  ModelFile& file;
  const Index batch;
  NetDraft net;
  std::string layer_name;  // For the layers of the current node.
  std::string why_fixed;

 private:
  std::map<Name, Value> blobs_;
  std::map<std::tuple<std::string, std::uint64_t, Shape>, std::string> shared_;
};

using Rule = std::function<Values(Translation&, const Node&)>;
// By the type of op.
using Rules = std::map<std::string, Rule>;

// A rule for an op with one output.
inline Rule giving_one(Value (*rule)(Translation&, const Node&)) {
  return [rule](Translation& t, const Node& node) { return Values{rule(t, node)}; };
}

const Rules& all_rules();
Rules constant_rules();
Rules movement_rules();
Rules elementwise_rules();
Rules product_rules();
Rules statistic_rules();
Rules window_rules();

Shape resized_axis(Shape shape, std::size_t axis, Index size);
Shape steps_from(Translation& t, Index first, Index count, Index step = 1);
// `shape` is the result's.
Value joined_constants(Translation& t, const Values& parts, std::size_t axis, const Shape& shape);

// What the rules share. Each of these works on a constant and on a blob.

Value reshape(Translation& t, const Value& x, const Shape& shape);
Value transpose(Translation& t, const Value& x, const Shape& order);
Value select(Translation& t, const Value& x, std::size_t axis, const Shape& positions);
Value expand(Translation& t, const Value& x, const Shape& shape);
// `mode` is the Pad layer's. There is a number for each axis.
Value pad(Translation& t, const Value& x, const Shape& before, const Shape& after,
          const char* mode);
// `x` with size 1 on that axis, unless its values differ along it.
std::optional<Value> of_one_sample(Translation& t, const Value& x, BatchPlace place);
// Adds, multiplies or otherwise combines two values, of which one is a blob. `operation` is the
// Arithmetic layer's.
Value combine(Translation& t, const std::string& operation, Value a, Value b);
// `(scale * x + shift) ^ exponent` of a blob.
Value power(Translation& t, const Value& x, double exponent, double scale = 1, double shift = 0);
// Where the batch shares an axis with something that a constant differs along, as with attention's
// heads, applies `op` with that axis taken apart. One of the two values has a batch.
Value with_batch_apart(Translation& t, const Value& a, const Value& b,
                       const std::function<Value(const Value&, const Value&)>& op);
// With axes of size 1 in front.
Value with_rank(Translation& t, const Value& x, Index rank);
// The shape that several broadcast to.
Shape common_shape(const Values& operands);
// A constant's values, with one for each position of an axis.
Value along_axis(Translation& t, const Value& vector, Index axis, Index rank);
// If `x / divisor` is a decomposed LayerNorm, the layer's value.
std::optional<Value> recovered_layer_norm(Translation& t, const Value& x, const Value& divisor);
// If `x` as `shape` is a decomposed GroupNorm, the layer's value.
std::optional<Value> recovered_group_norm(Translation& t, const Value& x, const Shape& shape);

}  // namespace learner::models::importer
