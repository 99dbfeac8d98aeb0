#include "data/open_source.hpp"

#include <fmt/ranges.h>

#include <map>

#include "data/csv_source.hpp"
#include "data/database.hpp"
#include "data/hdf5_source.hpp"
#include "data/image_source.hpp"
#include "data/numpy_source.hpp"
#include "data/text_source.hpp"
#include "format/annotation_rules.hpp"
#include "format/data_spec.hpp"

namespace learner {
namespace {

Colours colours_of(const caffe::LayerParameter& param) {
  if (param.transform_param().force_gray()) return Colours::grey;
  const bool forced =
      param.transform_param().force_color() || param.data_param().force_encoded_color();
  return forced ? Colours::bgr : Colours::as_stored;
}

std::shared_ptr<const Source> open_source(const LayerSpec& layer) {
  if (layer.param.type() == "ImageData") return open_image_files(layer);
  if (layer.param.type() == "HDF5Data") return open_hdf5_files(layer);
  if (layer.param.type() == "NumpyData") return open_numpy_files(layer);
  if (layer.param.type() == "TextData") return open_text(layer);
  if (layer.param.type() == "CSVData") return open_csv(layer);
  const JobFiles& job = layer.origin.files();
  const auto database = std::make_shared<Database>(
      find_named_path(layer.param.data_param().source(), layer.origin.file(), "the database"),
      colours_of(layer.param), job);
  if (const std::string& map = layer.param.annotated_data_param().label_map_file(); !map.empty())
    database->expect_classes(
        ClassNames::read(job.find(map, layer.origin.file(), "the label map"), job));
  return database;
}

// All that decides a layer's records. It holds no path that was found, which may differ by host.
std::string identity_of(const LayerSpec& layer) {
  caffe::LayerParameter param = layer.param;
  set_data_batch(param, 1);
  if (param.type() != "HDF5Data" && param.type() != "NumpyData") param.clear_top();
  const std::array settings{
      param.image_data_param().SerializeAsString(), param.text_data_param().SerializeAsString(),
      param.csv_data_param().SerializeAsString(), param.annotated_data_param().label_map_file()};
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}", layer.origin.file().string(), param.type(),
                     data_spec(param)->source, static_cast<int>(colours_of(param)),
                     fmt::join(param.top(), "\n"), fmt::join(settings, "\n"));
}

}  // namespace

OpenSource source_opener() {
  using Opened = std::map<std::string, std::shared_ptr<const Source>>;
  return [opened = std::make_shared<Opened>()](const LayerSpec& layer) {
    std::shared_ptr<const Source>& source = (*opened)[identity_of(layer)];
    if (!source) source = open_source(layer);
    return source;
  };
}

OpenSource replace_data_with_random(NetSpec& net, const Shape& shape) {
  Index joints = 0;
  for (LayerSpec& layer : net.layers) {
    if (data_spec(layer.param)) make_plain_data_layer(layer.param);
    if (layer.param.type() != "KeypointData") continue;
    joints =
        std::min<Index>(layer.param.keypoint_data_param().num_joints(), PersonRule::kMostJoints);
    caffe::ResizeParameter& size = *layer.param.mutable_transform_param()->mutable_resize_param();
    size.set_height(shape[1]);
    size.set_width(shape[2]);
  }
  return [source = random_source(shape, joints)](const LayerSpec&) { return source; };
}

}  // namespace learner
