#include "format/data_spec.hpp"

namespace learner {
namespace {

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
