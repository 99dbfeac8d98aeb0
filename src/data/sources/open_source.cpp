#include "data/sources/open_source.hpp"

#include <fmt/ranges.h>

#include <map>

#include "caffe/format/net_spec.hpp"
#include "caffe/format/transform.hpp"
#include "data/sources/database.hpp"

namespace learner {
namespace {

Colours colours_of(const caffe::LayerParameter& param) {
  if (param.transform_param().force_gray()) return Colours::grey;
  const bool forced =
      param.transform_param().force_color() || param.data_param().force_encoded_color();
  return forced ? Colours::bgr : Colours::as_stored;
}

// That of the weights, or else of the job's first layer of that kind with the same first top. A net
// may have texts in two languages, which their tops tell apart.
const wire::Vocabulary* vocabulary_for(const LayerSpec& layer,
                                       const std::vector<wire::Vocabulary>& of_weights,
                                       const std::vector<wire::Vocabulary>& of_job) {
  const bool is_text = layer.param.type() == "TextData";
  for (const auto* all : {&of_weights, &of_job}) {
    std::vector<const wire::Vocabulary*> others;
    for (const wire::Vocabulary& vocabulary : *all) {
      if (vocabulary.has_tokens() != is_text) continue;
      if (vocabulary.top() == layer.param.top(0)) return &vocabulary;
      if (all == &of_weights) others.push_back(&vocabulary);
    }
    if (others.size() == 1) return others.front();
    if (is_text && !others.empty())
      fail("the weights have several vocabularies, and none for the top \"{}\"",
           layer.param.top(0));
  }
  return nullptr;
}

std::shared_ptr<const Source> open_source(const LayerSpec& layer, const StoredNames& stored,
                                          const std::vector<wire::Vocabulary>& of_job) {
  const auto known = [&] { return vocabulary_for(layer, stored.vocabularies, of_job); };
  if (layer.param.type() == "ImageData") return open_image_files(layer);
  if (layer.param.type() == "HDF5Data") return open_hdf5_files(layer);
  if (layer.param.type() == "NumpyData") return open_numpy_files(layer);
  if (layer.param.type() == "TextData") return open_text(layer, known());
  if (layer.param.type() == "CSVData") return open_csv(layer, known());
  const JobFiles& job = layer.origin.files();
  const auto database = std::make_shared<Database>(
      find_named_path(layer.param.data_param().source(), layer.origin.file(), "the database"),
      colours_of(layer.param), job);
  const std::string& map = layer.param.annotated_data_param().label_map_file();
  if (map.empty()) return database;
  const ClassNames mapped =
      ClassNames::read(job.find(map, layer.origin.file(), "the label map"), {}, job);
  if (!database->classes().names().empty()) {
    if (auto by_name = renumbered(database, mapped)) return by_name;
  }
  database->expect_classes(mapped);
  return database;
}

void reshape_input(NetSpec& net, const Shape& shape) {
  for (LayerSpec& layer : net.layers) {
    if (layer.param.input_param().shape().empty()) continue;
    auto& sizes = *layer.param.mutable_input_param()->mutable_shape(0)->mutable_dim();
    sizes.Resize(1, 1);
    return sizes.Add(shape.begin(), shape.end());
  }
}

// All that decides a layer's records. It holds no path that was found, which may differ by host.
std::string identity_of(const LayerSpec& layer) {
  caffe::LayerParameter param = layer.param;
  set_data_batch(param, 1);
  if (param.type() != "HDF5Data" && param.type() != "NumpyData" && param.type() != "TextData")
    param.clear_top();
  const std::array settings{
      param.image_data_param().SerializeAsString(), param.text_data_param().SerializeAsString(),
      param.csv_data_param().SerializeAsString(), param.annotated_data_param().label_map_file()};
  return fmt::format("{}\n{}\n{}\n{}\n{}\n{}", layer.origin.file().string(), param.type(),
                     data_spec(param)->source, static_cast<int>(colours_of(param)),
                     fmt::join(param.top(), "\n"), fmt::join(settings, "\n"));
}

}  // namespace

std::optional<wire::Vocabulary> vocabulary_of(const LayerSpec& layer, const Source& source) {
  const std::vector<std::string> words = source.vocabulary();
  if (words.empty()) return std::nullopt;
  wire::Vocabulary vocabulary;
  vocabulary.set_top(layer.param.top(0));
  if (layer.param.type() == "TextData")
    vocabulary.set_tokens(layer.param.text_data_param().tokens());
  for (const std::string& word : words) vocabulary.add_words(word);
  return vocabulary;
}

OpenSource source_opener(StoredNames stored) {
  struct Opened {
    StoredNames stored;
    ClassMatcher matcher{stored.classes, stored.is_binding};
    std::map<std::string, std::shared_ptr<const Source>> sources = {}, matched = {};
    std::vector<wire::Vocabulary> vocabularies = {};
  };
  return [opened = std::make_shared<Opened>(Opened{std::move(stored)})](const LayerSpec& layer) {
    const std::string identity = identity_of(layer);
    std::shared_ptr<const Source>& source = opened->sources[identity];
    if (!source) source = open_source(layer, opened->stored, opened->vocabularies);
    if (auto own = vocabulary_of(layer, *source);
        own && std::ranges::count(opened->vocabularies, own->top(), &wire::Vocabulary::top) == 0)
      opened->vocabularies.push_back(std::move(*own));
    if (layer.param.top_size() < 2 || layer.has_silenced_labels) return source;
    std::shared_ptr<const Source>& matched = opened->matched[identity];
    if (!matched) matched = opened->matcher.match(source, layer);
    return matched;
  };
}

OpenSource replace_data_with_random(NetSpec& net, const Shape& shape) {
  if (std::ranges::none_of(
          net.layers, [](const LayerSpec& layer) { return data_spec(layer.param).has_value(); }))
    reshape_input(net, shape);
  Index joints = 0;
  for (LayerSpec& layer : net.layers) {
    if (reads_annotations(layer.param) && shape.size() != 3)
      layer.fail("", "it reads images, so --input_shape must be CxHxW");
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
