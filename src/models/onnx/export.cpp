#include "models/onnx/export.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/text.hpp"
#include "caffe/layers/layer.hpp"
#include "engine/prediction/image_preparation.hpp"
#include "engine/prediction/result_blob.hpp"
#include "engine/weights.hpp"
#include "models/onnx/free_batch.hpp"
#include "models/onnx/translate.hpp"

namespace learner {
namespace {

// Those of ONNX 1.8, which TensorRT 8 and every later runtime read.
constexpr int kOpset = 13;
constexpr int kIrVersion = 7;

// A net with Input layers alone, and how its images are prepared if that is known.
struct Deployed {
  NetSpec spec;
  std::optional<wire::Preprocessing> preprocessing;
  std::string blob = {};  // Its one output; otherwise it has all that no layer reads.
};

bool is_for_training(const LayerSpec& layer) {
  const std::string& type = layer.param.type();
  return data_spec(layer.param) || type.ends_with("Loss") || type == "Accuracy" || is_metric(layer);
}

Deployed deployed(const NetSpec& net, const ExportOptions& options) {
  Deployed result{net, stored_preprocessing(options.weights)};
  if (!options.blob.empty() || std::ranges::any_of(net.layers, is_for_training)) {
    InferenceNet cut = inference_net(net, options.blob);
    result.spec = std::move(cut.spec);
    result.blob = cut.blob;
  }
  result.spec.settings.clear_debug_info();
  LayerSpec& input = result.spec.layers.front();
  const bool is_resized = input.param.type() == "Input" && !options.image.empty();
  if (is_resized && input.param.top_size() != 1)
    input.fail("top", "--input_shape needs a layer with one top");
  if (!data_spec(input.param) && !is_resized) return result;
  Shape sample = options.image;
  if (sample.empty()) {
    result.preprocessing = choose_preprocessing(input, result.preprocessing, {}, source_opener());
    const Size size =
        transform_of(*result.preprocessing)
            .output_size({result.preprocessing->height(), result.preprocessing->width()});
    sample = {result.preprocessing->storage().channels(), size.height, size.width};
  }
  caffe::LayerParameter plain;
  plain.set_name(input.param.name());
  plain.set_type("Input");
  plain.set_phase(caffe::TEST);
  plain.add_top(input.param.top(0));
  caffe::BlobShape& shape = *plain.mutable_input_param()->add_shape();
  shape.add_dim(batch_size(result.spec));
  for (const Index length : sample) shape.add_dim(length);
  input.param = plain;
  return result;
}

NetSpec at_batch(NetSpec spec, int batch) {
  set_batch_size(spec, batch);
  return spec;
}

onnx_writer::Draft draft_of(const NetSpec& spec, const std::string& blob) {
  ParameterTable table;
  NetGraph net = build_net(spec, {}, table);
  if (!blob.empty())
    std::erase_if(net.graph.outputs,
                  [&](const Graph::Output& output) { return output.name != blob; });
  return onnx_writer::translate(net);
}

// Two batches show what depends on the batch. A batch of 1 would hide among other axes of size 1.
std::optional<onnx_writer::Draft> draft_for_any_batch(const NetSpec& spec,
                                                      const std::string& blob) {
  try {
    return onnx_writer::free_batch(draft_of(at_batch(spec, 2), blob),
                                   draft_of(at_batch(spec, 3), blob));
  } catch (const Error& error) {
    VLOG(1) << "At another batch: " << error.what();
    return std::nullopt;
  }
}

void add_notes(onnx::ModelProto& model, const wire::Preprocessing& preprocessing) {
  const auto note = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  };
  LOG(INFO) << "It takes images that are prepared as in training: " << describe(preprocessing);
  note("preprocessing", describe(preprocessing));
  std::string names;
  for (const std::string& name : preprocessing.class_names()) names += composed(name) + '\n';
  if (!names.empty()) note("classes", names);
}

void log_values(const char* role,
                const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& values) {
  for (const onnx::ValueInfoProto& value : values) {
    std::string shape;
    for (const auto& axis : value.type().tensor_type().shape().dim()) {
      shape += shape.empty() ? "" : "x";
      shape += axis.has_dim_value() ? std::to_string(axis.dim_value()) : "N";
    }
    LOG(INFO) << fmt::format("{} \"{}\": {}", role, printable(value.name()), shape);
  }
}

}  // namespace

std::string export_onnx(World& world, Device& device, const NetSpec& net, ExportOptions options) {
  auto [spec, preprocessing, blob] = deployed(net, options);
  if (options.batch) set_batch_size(spec, *options.batch);
  std::optional<onnx_writer::Draft> draft;
  if (!options.batch) draft = draft_for_any_batch(spec, blob);
  const Model model({draft ? at_batch(spec, 1) : spec}, {}, device.target(), {});
  if (!draft) {
    draft = draft_of(spec, blob);
    LOG_IF(INFO, !options.batch) << "The net depends on its batch, so that stays fixed";
  }
  Replica replica(world, device, model, 0);
  load_all_weights(replica, std::move(options.weights));

  onnx::ModelProto result;
  result.set_ir_version(kIrVersion);
  result.add_opset_import()->set_version(kOpset);
  result.set_producer_name("learner");
  result.set_producer_version(options.producer_version);
  *result.mutable_graph() = std::move(*draft).with_weights(
      [&](ParameterId id) { return replica.state.read(State::Part::weights, id); });
  log_values("Input", result.graph().input());
  log_values("Output", result.graph().output());
  if (preprocessing) add_notes(result, *preprocessing);
  if (result.ByteSizeLong() > kMaxFileBytes)
    fail("the model takes {}, and an ONNX file holds 2 GiB", format_bytes(result.ByteSizeLong()));
  return result.SerializeAsString();
}

}  // namespace learner
