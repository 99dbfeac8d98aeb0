#include "format/preprocessing.hpp"

namespace learner {
namespace {

void keep_first_interpolation(caffe::ResizeParameter& param) {
  if (!param.interp_mode().empty()) param.mutable_interp_mode()->Truncate(1);
}

}  // namespace

bool has_mean_image(const caffe::TransformationParameter& param) {
  return param.has_mean_file() || param.has_mean_image();
}

Blob mean_image(const LayerSpec& layer) {
  const caffe::TransformationParameter& param = layer.param.transform_param();
  if (!param.has_mean_file()) return as_mean(from_proto(param.mean_image()));
  const JobFiles& files = layer.origin.files();
  return read_mean(files.find(param.mean_file(), layer.origin.file(), "the mean file"), files);
}

void set_mean_image(caffe::TransformationParameter& param, const Blob& mean) {
  param.clear_mean_file();
  param.clear_mean_value();
  param.clear_mean_image();
  to_proto(mean.shape, mean.values, *param.mutable_mean_image());
}

caffe::TransformationParameter without_draws(caffe::TransformationParameter param) {
  param.clear_mirror();
  param.clear_cutout_size();
  param.clear_distort_param();
  param.clear_expand_param();
  param.clear_emit_constraint();
  param.clear_vertical_stretch_lower();
  param.clear_vertical_stretch_upper();
  param.clear_horizontal_stretch_lower();
  param.clear_horizontal_stretch_upper();
  if (param.has_img_rand_resize_upper())
    param.set_img_rand_resize_upper(param.img_rand_resize_lower());
  if (param.has_random_aspect_ratio_param()) {
    // Nets that train on random areas of 224 pixels are tested on the middle of 256.
    caffe::RandomResizeParameter& resize = *param.mutable_random_resize_param();
    resize.set_min_size(param.crop_size() * 256 / 224);
    *resize.mutable_resize_param() = param.random_aspect_ratio_param().resize_param();
    param.clear_random_aspect_ratio_param();
  }
  if (param.has_random_resize_param()) {
    caffe::RandomResizeParameter& resize = *param.mutable_random_resize_param();
    resize.set_max_size(resize.min_size());
    keep_first_interpolation(*resize.mutable_resize_param());
  }
  if (param.has_resize_param()) keep_first_interpolation(*param.mutable_resize_param());
  return param;
}

}  // namespace learner
