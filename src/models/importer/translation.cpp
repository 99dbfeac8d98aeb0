#include "models/importer/translation.hpp"

#include <cmath>

#include "base/text.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models::importer {

const Numbers& Value::values() const {
  if (!is_constant())
    unsupported("with an operand that depends on the model's input, where a constant is needed");
  return *numbers;
}

Shape Value::integers() const {
  // Slices use the largest integers for "to the end".
  constexpr double kLargest = 0x1p40;
  Shape all;
  for (const double value : values())
    all.push_back(std::isnan(value) ? 0
                                    : static_cast<Index>(std::clamp(value, -kLargest, kLargest)));
  return all;
}

double Value::scalar() const {
  if (values().size() != 1) unsupported("with several values where one is needed");
  return values().front();
}

caffe::Blob Value::as_blob() const {
  caffe::Blob stored{shape, {values().begin(), values().end()}};
  if (!caffe::all_finite(stored.values)) unsupported("with weights that are not finite");
  return stored;
}

Value constant_of(ModelFile& file, const TensorProto& tensor) {
  const auto numbers = std::make_shared<Numbers>(file.read(tensor));
  return {.shape = ModelFile::shape_of(tensor),
          .is_integer = !is_floating(tensor.data_type()),
          .numbers = numbers};
}

Value scalar_value(double number) { return {.numbers = std::make_shared<Numbers>(1, number)}; }

Value integers_value(const Shape& numbers) {
  return {.shape = {std::ssize(numbers)},
          .is_integer = true,
          .numbers = std::make_shared<Numbers>(numbers.begin(), numbers.end())};
}

const Value& Node::operator[](std::size_t input) const {
  if (input >= inputs.size() || !inputs[input])
    unsupported(fmt::format("without its input {}", input));
  return *inputs[input];  // NOLINT(bugprone-unchecked-optional-access)
}

const AttributeProto* Node::attribute(const char* name) const {
  const auto found = std::ranges::find(proto.attribute(), name, &AttributeProto::name);
  return found == proto.attribute().end() ? nullptr : &*found;
}

Index Node::integer(const char* name, Index otherwise) const {
  const AttributeProto* found = attribute(name);
  return found != nullptr ? std::clamp(found->i(), -kMaxElements, kMaxElements) : otherwise;
}

double Node::number(const char* name, double otherwise) const {
  return attribute(name) != nullptr ? attribute(name)->f() : otherwise;
}

std::string Node::text(const char* name, const char* otherwise) const {
  return attribute(name) != nullptr ? printable(attribute(name)->s()) : otherwise;
}

std::optional<Shape> Node::integers(const char* name, std::size_t input) const {
  if (has(input)) return (*this)[input].integers();
  const AttributeProto* found = attribute(name);
  if (found == nullptr) return std::nullopt;
  return integers_value({found->ints().begin(), found->ints().end()}).integers();
}

void unsupported(const std::string& what) { throw Error(what); }

const Rules& all_rules() {
  static const Rules all = [] {
    Rules joined;
    for (const auto part : {constant_rules, movement_rules, elementwise_rules, product_rules,
                            statistic_rules, window_rules})
      joined.merge(part());
    return joined;
  }();
  return all;
}

Value Translation::add_input(const Name& name, const Shape& shape, bool is_integer) {
  net.add_input(name, shape);
  const bool has_batch = !shape.empty() && shape.front() == batch;
  return top(name, has_batch ? std::optional(BatchPlace{0}) : std::nullopt, is_integer);
}

Values Translation::apply(const Node& node) {
  for (const std::optional<Value>& x : node.inputs)
    file.spend(x && x->is_constant() ? x->count() : 0);
  return all_rules().at(node.proto.op_type())(*this, node);
}

Value Translation::apply(const char* type, const Values& inputs) {
  NodeProto proto;
  proto.set_op_type(type);
  return apply({proto, {inputs.begin(), inputs.end()}}).front();
}

Value Translation::tabulate(const Shape& shape, const Value& like,
                            const std::function<double(Index)>& value) {
  check_tensor_shape(shape);
  file.spend(element_count(shape));
  Numbers numbers(element_count(shape));
  for (Index i = 0; i < std::ssize(numbers); ++i) numbers[i] = value(i);
  return {.shape = shape,
          .is_integer = like.is_integer,
          .numbers = std::make_shared<Numbers>(std::move(numbers)),
          .learns = like.learns,
          .origin = like.origin};
}

Value Translation::top(const Name& blob, std::optional<BatchPlace> place, bool is_integer) {
  constexpr std::size_t kMostBlobs = 100'000;
  if (blobs_.size() > kMostBlobs) fail<Refusal>("it would take more than {} blobs", kMostBlobs);
  const Shape& shape = net.shape(blob);
  if (place && place->axis >= shape.size()) {
    fix_batch();
    place.reset();
  }
  return blobs_[blob] = {.shape = shape, .is_integer = is_integer, .blob = blob, .batch = place};
}

Name Translation::blob_of(const Value& x) {
  if (!x.lacks.empty()) throw Lacking(x.lacks);
  if (x.items) unsupported("of a sequence");
  if (!x.is_constant()) return x.blob;
  const std::string settings = fmt::format("{} parameter_param {{ shape {{ {} }} }}", param_for(x),
                                           list_text("dim", x.shape));
  return top(net.add(layer_name + ".constant", "Parameter", {}, settings, {x.as_blob()}), {}).blob;
}

std::string Translation::param_for(const Value& constant) {
  file.spend(constant.count());
  if (!constant.learns) return "param { lr_mult: 0 decay_mult: 0 }";
  const Numbers& values = constant.values();
  Shape shape = constant.shape;
  std::erase(shape, 1);
  const char* decay = shape.size() < 2 ? "decay_mult: 0" : "";
  // Exporters merge tensors that merely happen to be equal, as fresh ones of zeros are.
  if (std::ranges::adjacent_find(values, std::not_equal_to()) == values.end())
    return fmt::format("param {{ {} }}", decay);
  const std::uint64_t sum =
      checksum({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
  const auto entry =
      shared_.try_emplace({constant.origin, sum, shape}, fmt::format("shared{}", shared_.size()))
          .first;
  return fmt::format("param {{ name: '{}' share_mode: PERMISSIVE {} }}", entry->second, decay);
}

Value Translation::emit(const char* type, const Values& bottoms, const std::string& settings,
                        Blobs blobs) {
  std::vector<Name> names;
  std::optional<BatchPlace> place;
  for (const Value& x : bottoms) {
    names.push_back(blob_of(x));
    if (!place) place = x.batch;
    if (x.batch && x.batch != place) fix_batch();
  }
  const bool has_weights = !blobs.empty();
  const bool is_named_so = to_lower(layer_name).find(to_lower(type)) != std::string::npos;
  return top(net.add(has_weights || is_named_so ? layer_name : layer_name + '.' + to_lower(type),
                     type, names, settings, std::move(blobs)),
             place, !has_weights && bottoms.front().is_integer);
}

const caffe::LayerParameter* Translation::layer_of(const Value& x, std::string_view type) const {
  const NetDraft::Layer* layer = net.producer(x.blob);
  return layer != nullptr && layer->param.type() == type ? &layer->param : nullptr;
}

Value Translation::source(const Value& x, int bottom) const {
  Value found = blobs_.at(net.producer(x.blob)->param.bottom(bottom));
  found.is_integer = found.is_integer && x.is_integer;  // A Cast adds no layer.
  return found;
}

std::size_t Translation::working_axis(const Value& x, Index axis) {
  const std::size_t resolved = canonical_axis(x.shape, axis);
  if (x.batch && x.batch->axis == resolved) fix_batch();
  return resolved;
}

void Translation::fix_batch() {
  if (why_fixed.empty())
    why_fixed = fmt::format("\"{}\" works across the samples of a batch", layer_name);
}

}  // namespace learner::models::importer
