#include "predict/recipe.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include "format/data_spec.hpp"
#include "format/preprocessing.hpp"
#include "train/preprocessing.hpp"

namespace learner {
namespace {

using Recipe = wire::Preprocessing;

Size record_size(const Recipe& recipe) { return {recipe.height(), recipe.width()}; }

std::optional<Blob> mean_of(const Recipe& recipe) {
  if (!recipe.transform().has_mean_image()) return std::nullopt;
  return as_mean(from_proto(recipe.transform().mean_image()));
}

void set_mean_values(caffe::TransformationParameter& transform, const std::vector<float>& values) {
  transform.clear_mean_file();
  transform.clear_mean_image();
  transform.mutable_mean_value()->Assign(values.begin(), values.end());
}

bool can_crop(Size size, Size from) {
  return size.height == size.width && size.height <= std::min(from.height, from.width);
}

void resize_records(Recipe& recipe, std::optional<Size> size, std::optional<Index> shorter_side) {
  wire::DatabaseInfo& storage = *recipe.mutable_storage();
  storage.clear_resize_height();
  storage.clear_resize_width();
  storage.clear_resize_shorter();
  storage.clear_encoding();
  storage.clear_encoded();
  storage.set_sizes_differ(shorter_side.has_value());
  if (shorter_side) storage.set_resize_shorter(*shorter_side);
  recipe.set_height(size ? size->height : shorter_side.value_or(0));
  recipe.set_width(size ? size->width : shorter_side.value_or(0));
  if (!size) return;
  storage.set_resize_height(size->height);
  storage.set_resize_width(size->width);
}

// Leaves the mean and the scale, and takes the middle `size` of the records.
void crop_to(Recipe& recipe, Size size, const LayerSpec& input) {
  const caffe::TransformationParameter old = recipe.transform();
  const std::optional<Blob> mean = mean_of(recipe);
  const Size stored = record_size(recipe);
  recipe.clear_transform();
  caffe::TransformationParameter& transform = *recipe.mutable_transform();
  transform.set_scale(old.scale());
  *transform.mutable_std_value() = old.std_value();
  *transform.mutable_mean_value() = old.mean_value();
  if (mean && Size{mean->shape[1], mean->shape[2]} == stored) {
    set_mean_image(transform, *mean);
  } else if (mean) {
    set_mean_values(transform, channel_means(*mean));
  }
  if (size == stored && !recipe.storage().has_resize_shorter()) return;
  if (!can_crop(size, stored)) {
    input.fail("input_param",
               "its images are {0}x{1}, which is no square within --resize; give --resize {0}x{1}",
               size.height, size.width);
  }
  transform.set_crop_size(size.height);
}

void apply(const GivenPreprocessing& given, Recipe& recipe) {
  caffe::TransformationParameter& transform = *recipe.mutable_transform();
  if (!given.mean_values.empty()) set_mean_values(transform, given.mean_values);
  if (given.mean_image) set_mean_image(transform, *given.mean_image);
  if (given.scale) transform.set_scale(*given.scale);
  if (given.size || given.shorter_side) resize_records(recipe, given.size, given.shorter_side);
  if (!given.is_rgb) return;
  recipe.mutable_storage()->set_channel_order(*given.is_rgb ? wire::DatabaseInfo::RGB
                                                            : wire::DatabaseInfo::BGR);
}

Recipe for_input_layer(const LayerSpec& input, const std::optional<Recipe>& of_weights,
                       const GivenPreprocessing& given) {
  const auto& shapes = input.param.input_param().shape();
  const Shape shape =
      shapes.empty() ? Shape{} : Shape(shapes[0].dim().begin(), shapes[0].dim().end());
  with_context(input.where("input_param"), [&] { check_shape(shape); });
  if (shape.size() != 4)
    input.fail("input_param", "its shape is {}, but images need NxCxHxW", to_string(shape));
  Recipe recipe = of_weights.value_or(Recipe());
  if (of_weights && recipe.storage().channels() != shape[1]) {
    input.fail("input_param", "it has {} channels, but the weights were trained on {}", shape[1],
               recipe.storage().channels());
  }
  recipe.mutable_storage()->set_channels(shape[1]);
  apply(given, recipe);
  if (!of_weights && given.mean_values.empty() && !given.mean_image && !given.scale) {
    input.fail(
        "",
        "the weights do not say how their images were prepared; give --mean_value or --mean_file, "
        "and --scale, as in their training, or --mean_value 0 if it had neither");
  }
  const Size size{shape[2], shape[3]};
  if (!given.size && !given.shorter_side && of_weights) {
    const Size trained = transform_of(recipe).output_size(record_size(recipe));
    if (trained == size) return recipe;
    input.fail("input_param",
               "its images are {0}x{1}, but the weights were tested on {2}x{3}; say how to get "
               "that size with --resize, as in --resize {0}x{1}",
               size.height, size.width, trained.height, trained.width);
  }
  // As is usual with Caffe, an image takes the size of a larger mean image, and is then cropped.
  if (!given.size && !given.shorter_side) {
    const std::optional<Blob> mean = mean_of(recipe);
    const Size of_mean = mean ? Size{mean->shape[1], mean->shape[2]} : size;
    resize_records(recipe, can_crop(size, of_mean) ? of_mean : size, {});
  }
  crop_to(recipe, size, input);
  return recipe;
}

// Without its database, only the layer's own fields and its mean image tell the records' size.
Recipe described_records(const LayerSpec& input, const Recipe& transformed,
                         const std::string& cause) {
  const caffe::TransformationParameter& transform = transformed.transform();
  const caffe::ImageDataParameter& files = input.param.image_data_param();
  const std::optional<Blob> mean = mean_of(transformed);
  const bool is_grey = transform.force_gray() || !files.is_color();
  Shape shape{is_grey ? 1 : 3, transformed.height(), transformed.width()};
  if (mean) shape = mean->shape;
  if (files.new_height() > 0) shape = {shape[0], files.new_height(), files.new_width()};
  if (transform.has_resize_param())
    shape = {shape[0], transform.resize_param().height(), transform.resize_param().width()};
  if (shape[1] == 0) {
    input.fail("",
               "{}. Nothing else says how its images were resized; give --resize to `predict`, or "
               "--input_shape to `export`",
               cause);
  }
  LOG(INFO) << fmt::format("{}. Its records are {}", cause, to_string(shape));
  Recipe recipe;
  recipe.mutable_storage()->set_channels(shape[0]);
  recipe.set_height(shape[1]);
  recipe.set_width(shape[2]);
  return recipe;
}

// Rank 0 decides what is there, since only its files count.
bool can_find(const LayerSpec& layer, const std::string& name, std::string& complaint) {
  complaint = layer.origin.files().once([&]() -> std::string {
    try {
      find_named_path(name, layer.origin.file(), "the file or folder");
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  });
  return complaint.empty();
}

Recipe for_data_layer(const LayerSpec& input, const std::optional<Recipe>& of_weights,
                      const GivenPreprocessing& given, const OpenSource& open_source) {
  Recipe own;
  caffe::TransformationParameter& transform = *own.mutable_transform();
  transform = without_draws(input.param.transform_param());
  apply(given, own);
  std::string complaint;
  if (transform.has_mean_file()) {
    const std::optional<Blob> carried = of_weights ? mean_of(*of_weights) : std::nullopt;
    set_mean_image(transform, carried && !can_find(input, transform.mean_file(), complaint)
                                  ? *carried
                                  : with_context(input.where("transform_param.mean_file"),
                                                 [&] { return mean_image(input); }));
  }
  std::optional<Recipe> recipe = of_weights;
  if (!recipe && !can_find(input, data_spec(input.param).value().source, complaint))
    recipe = described_records(input, own, complaint);
  if (!recipe)
    recipe = with_context(input.where(), [&] { return preprocessing_of(*open_source(input)); });
  if (!recipe) input.fail("", "its records are not images of bytes; use a deploy net");
  *recipe->mutable_transform() = transform;
  if (const auto& files = input.param.image_data_param(); files.new_height() > 0)
    resize_records(*recipe, Size{files.new_height(), files.new_width()}, {});
  apply(given, *recipe);
  return *recipe;
}

}  // namespace

Recipe choose_recipe(const LayerSpec& input, const std::optional<Recipe>& of_weights,
                     const GivenPreprocessing& given, const OpenSource& open_source) {
  if (of_weights) {
    with_context("the preprocessing in the weights is damaged", [&] {
      check_shape({of_weights->storage().channels(), of_weights->height(), of_weights->width()});
    });
  }
  return data_spec(input.param) ? for_data_layer(input, of_weights, given, open_source)
                                : for_input_layer(input, of_weights, given);
}

Transform transform_of(const Recipe& recipe) {
  caffe::LayerParameter layer;
  *layer.mutable_transform_param() = recipe.transform();
  return read_transform(layer);
}

bool keeps_sizes(const Recipe& recipe) {
  const Transform transform = transform_of(recipe);
  const wire::DatabaseInfo& storage = recipe.storage();
  if (transform.resizes()) return true;
  if (transform.crop == 0) return false;
  // A mean image of the records' own size is subtracted pixel by pixel.
  const std::optional<Blob> mean = mean_of(recipe);
  const bool follows_mean = mean && Size{mean->shape[1], mean->shape[2]} == record_size(recipe);
  return storage.sizes_differ() || (storage.has_resize_shorter() && !follows_mean);
}

std::string describe(const Recipe& recipe) {
  const wire::DatabaseInfo& storage = recipe.storage();
  const caffe::TransformationParameter& param = recipe.transform();
  const Transform transform = transform_of(recipe);
  const auto to_size = [](Size size) {
    return fmt::format("resized to {}x{}", size.height, size.width);
  };
  const auto to_side = [](Index side) { return fmt::format("shorter side resized to {}", side); };
  std::vector<std::string> steps{
      storage.channels() % 3 == 0 ? wire::DatabaseInfo::ChannelOrder_Name(storage.channel_order())
                                  : "grey"};
  if (storage.has_resize_shorter()) steps.push_back(to_side(storage.resize_shorter()));
  if (storage.has_resize_height() || !keeps_sizes(recipe))
    steps.push_back(to_size(record_size(recipe)));
  if (const auto* warp = std::get_if<Transform::Warp>(&transform.resize))
    steps.push_back(to_size(warp->size));
  if (const auto* rule = std::get_if<Transform::ShorterSide>(&transform.resize))
    steps.push_back(to_side(rule->lower));
  if (transform.crop > 0) steps.push_back(fmt::format("the middle {0}x{0}", transform.crop));
  if (const std::optional<Blob> mean = mean_of(recipe)) {
    steps.push_back(fmt::format("minus a mean image that averages {:g}",
                                fmt::join(channel_means(*mean), ", ")));
  } else {
    steps.push_back(param.mean_value().empty()
                        ? "no mean"
                        : fmt::format("minus {:g}", fmt::join(param.mean_value(), ", ")));
  }
  steps.push_back(fmt::format("times {:g}", param.scale()));
  if (!param.std_value().empty())
    steps.push_back(fmt::format("divided by {:g}", fmt::join(param.std_value(), ", ")));
  return fmt::format("{}", fmt::join(steps, "; "));
}

}  // namespace learner
