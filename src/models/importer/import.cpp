#include "models/importer/import.hpp"

#include <fmt/ranges.h>

#include <ranges>

#include "base/process.hpp"
#include "base/text.hpp"
#include "caffe/layers/net_graph.hpp"
#include "models/importer/translation.hpp"

namespace learner::models::importer {
namespace {

constexpr int kMostNodes = 100'000;

// Legible, and fit for any prototxt.
std::string plain_name(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  take(name, "/") || take(name, "node_");
  return composed(printable(name.substr(0, kLongest)));
}

// Its module's name if its weights tell that.
std::string name_of(const NodeProto& node) {
  const std::string_view ending = ".weight";
  for (const std::string& input : node.input()) {
    if (input.ends_with(ending) && input != ending)
      return plain_name(input.substr(0, input.size() - ending.size()));
  }
  const std::string own = plain_name(node.name());
  return own.empty() ? plain_name(node.op_type()) : own;
}

// The newer exporter stores all constants as initializers, and only the names tell them apart.
bool is_weight(const std::string& name, const Value& x) {
  if (x.is_integer) return false;
  if (x.rank() == 0) return name.find('.') != std::string::npos && !name.starts_with('/');
  return !name.starts_with("val_") ||
         std::ranges::adjacent_find(x.values(), std::not_equal_to()) != x.values().end();
}

// Goes through the nodes that the outputs need. It goes on after a node that it cannot translate,
// so that one message can name all of them.
class GraphWalk {
 public:
  GraphWalk(ModelFile& file, Index batch) : t_(file, batch), graph_(file.proto().graph()) {
    for (const TensorProto& tensor : graph_.initializer()) initializers_[tensor.name()] = &tensor;
  }

  void add_input(const ValueInfoProto& input, const Shape& shape) {
    values_[input.name()] = t_.add_input(checked_name(input), shape,
                                         !is_floating(input.type().tensor_type().elem_type()));
  }

  ImportedNet run() && {
    for (const ValueInfoProto& output : graph_.output()) {
      t_.net.reserve(checked_name(output));
      if (++readers_[output.name()] > 1)
        fail<Refusal>("two outputs are named \"{}\"", output.name());
    }
    for (const NodeProto* node : needed_nodes()) translate(*node);
    std::vector<Name> blobs;
    for (const ValueInfoProto& output : graph_.output()) {
      t_.layer_name = output.name();
      const std::optional<Value> value = take_value(output.name());
      if (value) noting_complaints("an output", [&] { blobs.push_back(t_.blob_of(*value)); });
    }
    refuse_if_unsupported();
    t_.net.keep_only(blobs);
    ImportedNet result{.net = std::move(t_.net),
                       .outputs = {},
                       .scores = scores_,
                       .batch = t_.batch,
                       .why_fixed = t_.why_fixed};
    for (const ValueInfoProto& output : graph_.output()) {
      const Name& blob = blobs[result.outputs.size()];
      if (std::ranges::count(result.net.inputs(), output.name()) > 0)
        fail("\"{}\" is both an input and an output", output.name());
      // Two outputs may be the same blob.
      const bool is_last =
          std::count(blobs.begin() + std::ssize(result.outputs), blobs.end(), blob) == 1;
      result.net.name_output(
          is_last && blob != scores_ ? blob : result.net.add("output", "Split", {blob}),
          output.name());
      result.outputs.push_back(output.name());
    }
    if (result.net.producer(result.scores) == nullptr) result.scores = result.outputs.front();
    return result;
  }

 private:
  static const Name& checked_name(const ValueInfoProto& info) {
    if (info.name().empty() || info.name() != composed(printable(info.name())))
      fail<Refusal>("the name \"{}\" of an input or output is not plain text",
                    plain_name(info.name()));
    return info.name();
  }

  std::vector<const NodeProto*> needed_nodes() {
    std::vector<const NodeProto*> needed;
    for (const NodeProto& node : graph_.node() | std::views::reverse) {
      if (std::ranges::none_of(node.output(),
                               [&](const std::string& name) { return readers_.contains(name); }))
        continue;
      needed.push_back(&node);
      for (const std::string& name : node.input()) {
        if (!name.empty()) ++readers_[name];
      }
    }
    std::ranges::reverse(needed);
    all_readers_ = readers_;
    return needed;
  }

  // Empty for the output of a node that was not translated. A value is forgotten after its last
  // reader, so that the weights are not all held twice.
  std::optional<Value> take_value(const std::string& name) {
    auto found = values_.find(name);
    if (found == values_.end()) {
      const auto stored = initializers_.find(name);
      if (stored == initializers_.end())
        fail<Refusal>("it is damaged: no earlier node or initializer gives \"{}\"",
                      plain_name(name));
      Value weights = constant_of(t_.file, *stored->second);
      weights.learns = is_weight(name, weights);
      weights.origin = name;
      found = values_.emplace(name, std::move(weights)).first;
    }
    std::optional<Value> value = found->second;
    if (--readers_[name] == 0) values_.erase(found);
    return value;
  }

  void blame(const std::set<std::string>& types) {
    for (const std::string& type : types) complaints_.try_emplace(type, "");
  }

  // Judges a node that was not translated by its type and its inputs alone.
  void pass_over(const Node& node) {
    static const std::set<std::string> only_folded{
        "And",     "Ceil",           "Cos",   "CumSum",      "Equal", "Floor",
        "Greater", "GreaterOrEqual", "Less",  "LessOrEqual", "Mod",   "Not",
        "Or",      "ReduceProd",     "Round", "Sign",        "Sin"};
    const NodeProto& proto = node.proto;
    bool has_data = false;
    for (int i = 0; i < proto.input_size(); ++i) {
      if (node.has(i)) blame(node[i].lacks);
      has_data = has_data || (node.has(i) ? !node[i].is_constant()
                                          : !proto.input(i).empty() &&
                                                !unknown_sizes_.contains(proto.input(i)));
    }
    if (has_data && only_folded.contains(proto.op_type())) blame({proto.op_type()});
    if (!has_data || proto.op_type() == "Shape")
      unknown_sizes_.insert(proto.output().begin(), proto.output().end());
  }

  template <class Action>
  void noting_complaints(const std::string& subject, const Action& action) {
    try {
      action();
    } catch (const Refusal&) {
      throw;
    } catch (const Lacking& lack) {
      blame(lack.types);
    } catch (const Error& error) {
      complaints_.try_emplace(
          subject, fmt::format(" (at \"{}\": {})", t_.layer_name, printable(error.what())));
    }
  }

  void translate(const NodeProto& proto) {
    check_interrupt();
    Node node{proto, {}};
    bool is_known = true;
    for (const std::string& name : proto.input()) {
      node.inputs.push_back(name.empty() ? std::nullopt : take_value(name));
      is_known = is_known && (name.empty() || node.inputs.back());
    }
    t_.layer_name = name_of(proto);
    const std::string type = plain_name(proto.op_type());
    const bool is_standard = proto.domain().empty() || proto.domain() == "ai.onnx";
    Values results;
    const bool has_rule = is_standard && all_rules().contains(proto.op_type());
    if (!has_rule) blame({is_standard ? type : plain_name(proto.domain()) + '.' + type});
    if (has_rule && is_known) noting_complaints(type, [&] { results = results_of(node); });
    if (results.empty()) pass_over(node);
    for (int i = 0; i < proto.output_size(); ++i)
      values_[proto.output(i)] = i < std::ssize(results) ? std::optional(results[i]) : std::nullopt;
  }

  Values results_of(const Node& node) {
    const NodeProto& proto = node.proto;
    Values results = t_.apply(node);
    for (int i = 0; i < proto.output_size(); ++i) {
      const auto readers = all_readers_.find(proto.output(i));
      if (readers == all_readers_.end()) continue;
      if (i >= std::ssize(results)) unsupported(fmt::format("with a use of its output {}", i));
      // A node that merely passes a blob on must not hide that blob's other readers.
      const bool is_own =
          results[i].has_one_reader ||
          (!t_.net.layers().empty() && t_.net.producer(results[i].blob) == &t_.net.layers().back());
      const bool is_shared = std::ranges::any_of(node.inputs, [&](const auto& x) {
        return x && x->blob == results[i].blob && !x->has_one_reader;
      });
      results[i].has_one_reader = readers->second == 1 && is_own && !is_shared;
    }
    if (proto.op_type().ends_with("Softmax") && proto.output(0) == graph_.output(0).name())
      scores_ = node[0].blob;
    return results;
  }

  void refuse_if_unsupported() const {
    std::vector<std::string> items;
    items.reserve(complaints_.size());
    for (const auto& [type, detail] : complaints_) items.push_back(type + detail);
    if (!items.empty()) fail("these ops are not supported: {}", fmt::join(items, ", "));
  }

  Translation t_;
  const GraphProto& graph_;
  std::map<std::string, const TensorProto*> initializers_;
  std::map<std::string, std::optional<Value>> values_;
  std::map<std::string, int> readers_, all_readers_;  // Those that are still to come, and all.
  std::map<std::string, std::string> complaints_;     // By the type of op.
  std::set<std::string> unknown_sizes_;  // Values that were not translated, and would be constants.
  Name scores_;
};

// Older files list their weights as inputs too.
std::vector<const ValueInfoProto*> true_inputs(const GraphProto& graph) {
  std::set<std::string> weights;
  for (const TensorProto& tensor : graph.initializer()) weights.insert(tensor.name());
  std::vector<const ValueInfoProto*> inputs;
  for (const ValueInfoProto& input : graph.input()) {
    if (!weights.contains(input.name())) inputs.push_back(&input);
  }
  if (inputs.empty()) fail("it has no input");
  return inputs;
}

// A dynamic axis has size 0.
Shape declared_shape(const ValueInfoProto& input) {
  Shape shape;
  for (const auto& axis : input.type().tensor_type().shape().dim())
    shape.push_back(std::max<Index>(axis.dim_value(), 0));
  if (shape.empty())
    fail("its input \"{}\" has no axes, so it cannot hold a batch", plain_name(input.name()));
  return shape;
}

// Other inputs take the sizes of their dynamic axes from the first.
ImportedNet import_at(ModelFile& file, const std::vector<const ValueInfoProto*>& inputs,
                      const Shape& first) {
  GraphWalk walk(file, first.front());
  for (const ValueInfoProto* input : inputs) {
    Shape shape = input == inputs.front() ? first : declared_shape(*input);
    for (std::size_t axis = 0; axis < std::min(shape.size(), first.size()); ++axis) {
      if (shape[axis] == 0) shape[axis] = first[axis];
    }
    with_context(fmt::format("its input \"{}\"", plain_name(input->name())),
                 [&] { walk.add_input(*input, shape); });
  }
  return std::move(walk).run();
}

// Several samples show where the batch goes, and two sizes show whether the layers depend on it.
// Returns nothing if that fails, since a graph that was traced with one sample may fit no more.
std::optional<ImportedNet> import_for_any_batch(ModelFile& file,
                                                const std::vector<const ValueInfoProto*>& inputs,
                                                Shape shape) {
  try {
    shape.front() = 3;
    const std::string other = import_at(file, inputs, shape).net.layers_text();
    shape.front() = 2;
    ImportedNet imported = import_at(file, inputs, shape);
    if (imported.why_fixed.empty() && imported.net.layers_text() != other)
      imported.why_fixed = "the model computes with the size of its batch";
    return imported;
  } catch (const Refusal&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Shape first_shape(const ValueInfoProto& input, const Shape& sample) {
  constexpr Index kUsualSide = 224;
  Shape shape = declared_shape(input);
  if (!sample.empty()) {
    if (sample.size() + 1 != shape.size())
      fail("its input has {} axes after the batch, not {}", shape.size() - 1, sample.size());
    for (std::size_t axis = 0; axis < sample.size(); ++axis) {
      if (sample[axis] > 0) shape[axis + 1] = sample[axis];
    }
  }
  if (shape.size() == 4 && shape[1] > 0)
    std::replace(shape.begin() + 2, shape.end(), Index{0}, kUsualSide);
  if (std::count(shape.begin() + 1, shape.end(), 0) > 0)
    fail("its input \"{}\" has axes of any size; choose their sizes with --input_shape",
         plain_name(input.name()));
  return shape;
}

// The shapes were followed at one batch size, and this tries another.
void check_other_batch(ImportedNet& imported) {
  compiler::ParameterTable table;
  try {
    caffe::build_net(imported.net.spec(), {}, table, nullptr, {.batch = imported.batch + 1});
  } catch (const Error& error) {
    std::string_view cause = error.what();
    take(cause, ": ");  // The layers have no file yet.
    imported.why_fixed = cause;
  }
}

}  // namespace

ImportedNet import_onnx(const Path& file, const Shape& sample) {
  ModelFile model(file);
  return with_context(file.string(), [&] {
    const GraphProto& graph = model.proto().graph();
    constexpr int kMostOutputs = 1000;
    if (graph.node_size() > kMostNodes || graph.output_size() > kMostOutputs)
      fail("it has more than {} nodes or {} outputs", kMostNodes, kMostOutputs);
    const std::vector<const ValueInfoProto*> inputs = true_inputs(graph);
    Shape shape = first_shape(*inputs.front(), sample);
    std::optional<ImportedNet> imported =
        shape.front() == 0 ? import_for_any_batch(model, inputs, shape) : std::nullopt;
    shape.front() = std::max<Index>(shape.front(), 1);
    if (!imported) imported = import_at(model, inputs, shape);
    imported->net.drop_unshared_names();
    if (imported->why_fixed.empty()) check_other_batch(*imported);
    for (const StringStringEntryProto& note : model.proto().metadata_props()) {
      if (note.key() == "preprocessing") imported->preprocessing = plain_name(note.value());
    }
    return std::move(*imported);
  });
}

}  // namespace learner::models::importer
