#include "format/data_spec.hpp"

namespace learner {

std::optional<DataSpec> data_spec(const caffe::LayerParameter& param) {
  const auto common = [](const char* message, const auto& fields) {
    return DataSpec{message, fields.source(), fields.batch_size(), fields.shuffle()};
  };
  // Caffe's Data layer ignores its rand_skip.
  if (param.type() == "Data") return common("data_param", param.data_param());
  if (param.type() == "HDF5Data") return common("hdf5_data_param", param.hdf5_data_param());
  if (param.type() != "ImageData") return std::nullopt;
  DataSpec spec = common("image_data_param", param.image_data_param());
  spec.most_skipped = param.image_data_param().rand_skip();
  return spec;
}

void set_data_batch(caffe::LayerParameter& param, std::uint32_t batch) {
  if (param.type() == "Data") param.mutable_data_param()->set_batch_size(batch);
  if (param.type() == "HDF5Data") param.mutable_hdf5_data_param()->set_batch_size(batch);
  if (param.type() == "ImageData") param.mutable_image_data_param()->set_batch_size(batch);
}

void make_plain_data_layer(caffe::LayerParameter& param) {
  const Index batch = data_spec(param)->batch;
  param.set_type("Data");
  set_data_batch(param, batch);
  const caffe::TransformationParameter old = param.transform_param();
  param.clear_transform_param();
  caffe::TransformationParameter& kept = *param.mutable_transform_param();
  kept.set_scale(old.scale());
  kept.set_mirror(old.mirror());
  *kept.mutable_mean_value() = old.mean_value();
  *kept.mutable_std_value() = old.std_value();
}

}  // namespace learner
