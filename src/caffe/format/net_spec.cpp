#include "caffe/format/net_spec.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/random.hpp"
#include "base/text.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/format/layer_type.hpp"
#include "caffe/format/prototxt.hpp"

namespace learner {
namespace {

bool matches(const caffe::NetStateRule& rule, const caffe::NetState& state) {
  const auto is_present = [&](const std::string& stage) {
    return std::ranges::find(state.stage(), stage) != state.stage().end();
  };
  return (!rule.has_phase() || rule.phase() == state.phase()) &&
         (!rule.has_min_level() || state.level() >= rule.min_level()) &&
         (!rule.has_max_level() || state.level() <= rule.max_level()) &&
         std::ranges::all_of(rule.stage(), is_present) &&
         std::ranges::none_of(rule.not_stage(), is_present);
}

bool is_included(const LayerSpec& layer, const caffe::NetState& state) {
  const auto matches_state = [&](const caffe::NetStateRule& rule) { return matches(rule, state); };
  if (layer.param.include().empty()) {
    return std::ranges::none_of(layer.param.exclude(), matches_state);
  }
  if (!layer.param.exclude().empty()) {
    layer.fail("exclude", "it has both include and exclude rules; keep one kind");
  }
  return std::ranges::any_of(layer.param.include(), matches_state);
}

void mark_silenced_labels(NetSpec& net) {
  std::map<std::string, bool> is_silenced;
  for (const LayerSpec& layer : net.layers) {
    for (const std::string& bottom : layer.param.bottom())
      is_silenced.emplace(bottom, true).first->second &= layer.param.type() == "Silence";
  }
  for (LayerSpec& layer : net.layers)
    layer.has_silenced_labels = layer.param.top_size() == 2 && is_silenced[layer.param.top(1)];
}

// A fork's layer has a fork's fields, and its type is the cause.
void refuse_unknown_types(const caffe::NetParameter& net, const Path& file) {
  std::set<std::string> types;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (layer.has_type() && !known_layer_types().empty() &&
        !known_layer_types().contains(layer.type()))
      types.insert('"' + printable(layer.type()) + '"');
  }
  if (types.empty()) return;
  fail("{}: the net has layers of a type that is unknown or not supported: {}", file.string(),
       fmt::join(types, ", "));
}

using Shapes = google::protobuf::RepeatedPtrField<caffe::BlobShape>;

Index first_axis(const Shapes& shapes) {
  return shapes.empty() || shapes[0].dim().empty() ? 0 : shapes[0].dim(0);
}

void replace_first_axes(Shapes& shapes, Index old_size, Index size) {
  for (caffe::BlobShape& shape : shapes) {
    if (!shape.dim().empty() && shape.dim(0) == old_size) shape.set_dim(0, size);
  }
}

// What a layer says of the batch, most telling first.
std::array<Index, 3> batch_claims(const caffe::LayerParameter& param) {
  const caffe::DummyDataParameter& dummy = param.dummy_data_param();
  const std::optional<DataSpec> data = data_spec(param);
  return {data ? data->batch : 0, first_axis(param.input_param().shape()),
          dummy.num().empty() ? first_axis(dummy.shape()) : dummy.num(0)};
}

// Calls visit(name, message) with the message that has a data layer's source and batch.
template <class Visit>
void visit_data_message(caffe::LayerParameter& param, const Visit& visit) {
  const std::string& type = param.type();
  if (type == "Data" || reads_annotations(param)) visit("data_param", *param.mutable_data_param());
  if (type == "CSVData") visit("csv_data_param", *param.mutable_csv_data_param());
  if (type == "HDF5Data") visit("hdf5_data_param", *param.mutable_hdf5_data_param());
  if (type == "ImageData") visit("image_data_param", *param.mutable_image_data_param());
  if (type == "NumpyData") visit("numpy_data_param", *param.mutable_numpy_data_param());
  if (type == "TextData") visit("text_data_param", *param.mutable_text_data_param());
}

}  // namespace

std::set<std::string>& known_layer_types() {
  static std::set<std::string> types;
  return types;
}

std::string LayerSpec::where(const std::string& field) const {
  return fmt::format("{}: layer \"{}\"", origin.where(field), param.name());
}

std::uint64_t LayerSpec::random_key() const {
  // Names need not be unique, but a layer's tops tell it from its namesakes.
  return stable_hash(fmt::format("{}/{}/{}", param.name(), fmt::join(param.top(), ","),
                                 caffe::Phase_Name(param.phase())));
}

LayerSpec bottom_reader(const LayerSpec& beside, int bottom, const char* type,
                        const std::string& top) {
  LayerSpec layer{{}, beside.origin};
  layer.param.set_name(top);
  layer.param.set_type(type);
  layer.param.set_phase(beside.param.phase());
  layer.param.add_bottom(beside.param.bottom(bottom));
  layer.param.add_top(top);
  return layer;
}

LayerSpec input_layer(const NetFile& file) {
  const caffe::NetParameter& net = file.param;
  LayerSpec layer{.param = {}, .origin = file.origin.child("input")};
  layer.param.set_name("input");
  layer.param.set_type("Input");
  *layer.param.mutable_top() = net.input();
  auto& shapes = *layer.param.mutable_input_param()->mutable_shape();
  if (net.input_shape_size() == net.input_size() && net.input_dim().empty()) {
    shapes = net.input_shape();
  } else if (net.input_dim_size() == 4 * net.input_size() && net.input_shape().empty()) {
    for (int i = 0; i < net.input_dim_size(); ++i) {
      if (i % 4 == 0) shapes.Add();
      shapes[i / 4].add_dim(net.input_dim(i));
    }
  } else {
    file.origin.fail("input", "each input needs one input_shape or four input_dim values");
  }
  return layer;
}

NetFile read_net(const Path& file, const JobFiles& files) {
  return parse_net(read_prototxt_text(file, files), file, files);
}

NetFile parse_net(const std::string& text, const Path& name, const JobFiles& files) {
  NetFile net;
  try {
    net.origin = parse_prototxt(text, name, net.param, files);
  } catch (const Error&) {
    refuse_other_role(text, name, Role::net);
    // The schema lacks the fields of layers that are refused, and those layers are the cause.
    if (parse_known_fields(text, net.param)) {
      if (std::ranges::any_of(net.param.layers(), [](const auto& old) { return old.has_layer(); }))
        fail("{} is a V0 net; convert it with BVLC Caffe's own upgrade_net_proto_text",
             name.string());
      refuse_unsupported({net.param.layer().begin(), net.param.layer().end()}, name.string());
      refuse_unknown_types(net.param, name);
    }
    throw;
  }
  return net;
}

NetSpec select_layers(const NetFile& file, caffe::Phase phase, const caffe::NetState& overrides) {
  const caffe::NetParameter& param = file.param;
  if (!param.layers().empty() && !param.layer().empty())
    file.origin.fail("layers", "the net has both `layer` and the older `layers`; keep one kind");
  caffe::NetState state;
  state.set_phase(phase);
  state.MergeFrom(param.state());
  state.MergeFrom(overrides);

  NetSpec net{.name = param.name(), .origin = file.origin, .layers = {}};
  if (!param.input().empty() && param.input_shape_size() + param.input_dim_size() > 0) {
    net.layers.push_back(input_layer(file));
  }
  for (int i = 0; i < param.layer_size(); ++i) {
    LayerSpec layer{.param = param.layer(i), .origin = file.origin.child(indexed("layer", i))};
    if (is_included(layer, state)) net.layers.push_back(std::move(layer));
  }
  for (int i = 0; i < param.layers_size(); ++i) {
    LayerSpec layer = from_v1(param.layers(i), file.origin.child(indexed("layers", i)));
    if (is_included(layer, state)) net.layers.push_back(std::move(layer));
  }
  if (net.layers.empty()) {
    file.origin.fail("", "the net has no layers in phase {}", caffe::Phase_Name(state.phase()));
  }
  std::vector<caffe::LayerParameter> included;
  for (LayerSpec& layer : net.layers) {
    if (!layer.param.has_phase()) layer.param.set_phase(state.phase());
    move_old_transform_fields(layer.param);
    included.push_back(layer.param);
  }
  refuse_unsupported(included, file.origin.where());
  mark_silenced_labels(net);
  net.settings = param;
  net.settings.clear_layer();
  net.settings.clear_layers();
  translate_forks(net);
  return net;
}

Index batch_size(const NetSpec& net) {
  for (std::size_t kind = 0; kind < batch_claims({}).size(); ++kind) {
    for (const LayerSpec& layer : net.layers) {
      if (const Index claim = batch_claims(layer.param)[kind]; claim > 0) return claim;
    }
  }
  return 1;
}

bool reads_streams(const NetSpec& net) {
  return std::ranges::any_of(net.layers,
                             [](const LayerSpec& layer) { return reads_streams(layer.param); });
}

void set_batch_size(NetSpec& net, int batch) {
  const Index old_batch = batch_size(net);
  for (LayerSpec& layer : net.layers) {
    caffe::LayerParameter& param = layer.param;
    if (const std::optional<DataSpec> data = data_spec(param)) {
      const Index scaled = data->batch == 0 ? batch : data->batch * batch / old_batch;
      set_data_batch(param, std::clamp<Index>(scaled, 1, UINT32_MAX));
    }
    if (param.has_input_param()) {
      replace_first_axes(*param.mutable_input_param()->mutable_shape(), old_batch, batch);
    }
    if (param.has_dummy_data_param()) {
      replace_first_axes(*param.mutable_dummy_data_param()->mutable_shape(), old_batch, batch);
      std::ranges::replace(*param.mutable_dummy_data_param()->mutable_num(), old_batch, batch);
    }
  }
}

std::optional<DataSpec> data_spec(const caffe::LayerParameter& param) {
  if (!param.type().ends_with("Data")) return std::nullopt;
  std::optional<DataSpec> spec;
  caffe::LayerParameter copy = param;
  visit_data_message(copy, [&](const char* name, const auto& fields) {
    spec = DataSpec{name, fields.source(), fields.batch_size()};
    if constexpr (requires { fields.shuffle(); }) spec->shuffles = fields.shuffle();
  });
  // Caffe's Data layer ignores its rand_skip.
  if (param.type() == "ImageData") spec->most_skipped = param.image_data_param().rand_skip();
  if (param.type() == "TextData") spec->is_in_streams = true;
  return spec;
}

bool reads_annotations(const caffe::LayerParameter& param) {
  return param.type() == "AnnotatedData" || param.type() == "KeypointData";
}

bool reads_streams(const caffe::LayerParameter& param) {
  const std::optional<DataSpec> spec = data_spec(param);
  return spec && spec->is_in_streams;
}

void set_data_batch(caffe::LayerParameter& param, std::uint32_t batch) {
  visit_data_message(param, [&](const char*, auto& fields) { fields.set_batch_size(batch); });
}

void make_plain_data_layer(caffe::LayerParameter& param) {
  const Index batch = data_spec(param)->batch;
  if (!reads_annotations(param)) param.set_type("Data");
  set_data_batch(param, batch);
  param.mutable_annotated_data_param()->clear_batch_sampler();
  const caffe::TransformationParameter old = param.transform_param();
  param.clear_transform_param();
  caffe::TransformationParameter& kept = *param.mutable_transform_param();
  kept.set_scale(old.scale());
  kept.set_mirror(old.mirror());
  *kept.mutable_mean_value() = old.mean_value();
  *kept.mutable_std_value() = old.std_value();
}

}  // namespace learner
