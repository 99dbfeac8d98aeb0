#include <map>

#include "base/text.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/format/solver_spec.hpp"

namespace learner::caffe {
namespace {

namespace pb = google::protobuf;

// INNER_PRODUCT becomes InnerProduct.
std::string type_name(caffe::V1LayerParameter::LayerType type) {
  static const std::map<std::string, std::string> words{
      {"ABSVAL", "AbsVal"}, {"ARGMAX", "ArgMax"}, {"BNLL", "BNLL"}, {"HDF5", "HDF5"},
      {"LRN", "LRN"},       {"MVN", "MVN"},       {"RELU", "ReLU"}, {"TANH", "TanH"}};
  if (type == caffe::V1LayerParameter::SOFTMAX_LOSS) return "SoftmaxWithLoss";
  std::string name;
  for (const std::string& word : split(caffe::V1LayerParameter::LayerType_Name(type), '_'))
    name += words.contains(word) ? words.at(word) : word.front() + to_lower(word.substr(1));
  return name;
}

// Such as convolution_param. They kept their names.
void copy_settings(const caffe::V1LayerParameter& old, caffe::LayerParameter& param) {
  const pb::Reflection& from = *caffe::V1LayerParameter::GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  from.ListFields(old, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (!std::string_view(field->name()).ends_with("_param")) continue;
    caffe::LayerParameter::GetReflection()
        ->MutableMessage(&param,
                         caffe::LayerParameter::descriptor()->FindFieldByName(field->name()))
        ->CopyFrom(from.GetMessage(old, field));
  }
}

template <class Old>
void move_transform_fields(Old& old, caffe::LayerParameter& param) {
  if (old.has_scale()) param.mutable_transform_param()->set_scale(old.scale());
  if (old.has_mean_file()) param.mutable_transform_param()->set_mean_file(old.mean_file());
  if (old.has_crop_size()) param.mutable_transform_param()->set_crop_size(old.crop_size());
  if (old.has_mirror()) param.mutable_transform_param()->set_mirror(old.mirror());
  old.clear_scale();
  old.clear_mean_file();
  old.clear_crop_size();
  old.clear_mirror();
}

}  // namespace

void move_old_transform_fields(caffe::LayerParameter& param) {
  if (param.has_data_param()) move_transform_fields(*param.mutable_data_param(), param);
  if (param.has_image_data_param()) move_transform_fields(*param.mutable_image_data_param(), param);
}

LayerSpec from_v1(const caffe::V1LayerParameter& old, const Origin& origin) {
  LayerSpec layer{.param = {}, .origin = origin};
  caffe::LayerParameter& param = layer.param;
  param.set_name(old.name());
  if (old.type() == caffe::V1LayerParameter::NONE) layer.fail("", "it has no type");
  param.set_type(type_name(old.type()));
  *param.mutable_bottom() = old.bottom();
  *param.mutable_top() = old.top();
  *param.mutable_include() = old.include();
  *param.mutable_exclude() = old.exclude();
  *param.mutable_loss_weight() = old.loss_weight();
  *param.mutable_blobs() = old.blobs();
  copy_settings(old, param);
  const auto entry = [&](int i) -> caffe::ParamSpec& {
    return i < param.param_size() ? *param.mutable_param(i) : *param.add_param();
  };
  for (int i = 0; i < old.param_size(); ++i) entry(i).set_name(old.param(i));
  for (int i = 0; i < old.blobs_lr_size(); ++i) entry(i).set_lr_mult(old.blobs_lr(i));
  for (int i = 0; i < old.weight_decay_size(); ++i) entry(i).set_decay_mult(old.weight_decay(i));
  for (int i = 0; i < old.blob_share_mode_size(); ++i)
    entry(i).set_share_mode(static_cast<caffe::ParamSpec::DimCheckMode>(old.blob_share_mode(i)));
  return layer;
}

caffe::NetParameter upgraded_net(const NetFile& file) {
  const caffe::NetParameter& old = file.param;
  if (!old.layers().empty() && !old.layer().empty())
    file.origin.fail("layers", "the net has both `layer` and the older `layers`; keep one kind");
  caffe::NetParameter net = old;
  net.clear_layer();
  net.clear_layers();
  net.clear_input();
  net.clear_input_dim();
  net.clear_input_shape();
  if (!old.input().empty() && old.input_shape_size() + old.input_dim_size() > 0)
    *net.add_layer() = input_layer(file).param;
  net.mutable_layer()->MergeFrom(old.layer());
  for (int i = 0; i < old.layers_size(); ++i) {
    if (old.layers(i).has_layer())
      file.origin.fail("", "it is a V0 net; convert it with BVLC Caffe's own tool");
    *net.add_layer() = from_v1(old.layers(i), file.origin.child(indexed("layers", i))).param;
  }
  for (caffe::LayerParameter& layer : *net.mutable_layer()) {
    move_old_transform_fields(layer);
    if (layer.param_size() != layer_type(layer.type()).statistics) continue;
    for (caffe::ParamSpec& statistic : *layer.mutable_param()) {
      statistic.set_lr_mult(0);
      statistic.set_decay_mult(0);
    }
  }
  return net;
}

caffe::SolverParameter upgraded_solver(caffe::SolverParameter solver, const Origin& origin) {
  if (!solver.has_solver_type()) return solver;
  if (solver.has_type()) origin.fail("solver_type", "give type or solver_type, not both");
  solver.set_type(std::string(kSolverTypes.at(solver.solver_type())));
  solver.clear_solver_type();
  return solver;
}

}  // namespace learner::caffe
