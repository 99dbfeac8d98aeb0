#include "models/pretrained/checkpoint.hpp"

#include <glog/logging.h>

#include <regex>

#include "base/text_file.hpp"
#include "models/pretrained/hub.hpp"
#include "models/pretrained/json.hpp"

namespace learner::models {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";

// Finds a file that describes the weights.
using FindFile = std::function<std::optional<Path>(const std::string&)>;

std::pair<Path, FindFile> local_files(Path path) {
  if (std::filesystem::is_directory(path)) {
    std::vector<Path> found;
    for (const Path& entry : std::filesystem::directory_iterator(path)) {
      if (entry.extension() == ".safetensors" && !entry.filename().string().starts_with('.'))
        found.push_back(entry);
    }
    if (found.size() != 1 && !std::filesystem::exists(path / kWeightsFile)) {
      fail(
          "{} has {} .safetensors files, so name one. PyTorch's own files are pickles, which are "
          "never read",
          path.string(), found.size());
    }
    path = found.size() == 1 ? found.front() : path / kWeightsFile;
  }
  return {path, [folder = path.parent_path()](const std::string& name) {
            return std::filesystem::exists(folder / name) ? std::optional(folder / name)
                                                          : std::nullopt;
          }};
}

std::pair<Path, FindFile> files_of(const std::string& source) {
  static const std::regex file_name(R"(.*\.(safetensors|pth?|bin|ckpt|pkl|caffemodel|onnx))");
  if (std::filesystem::exists(source) ||
      std::regex_match(Path(source).extension().string(), file_name))
    return local_files(source);
  std::string_view name = source;
  take(name, "hf_hub:") || take(name, "hf-hub:");
  std::optional<HubRepository> repository = HubRepository::named(
      fmt::format("{}{}", name.find('/') == std::string_view::npos ? "timm/" : "", name));
  if (!repository)
    fail(
        "\"{}\" is neither a file, a folder, nor a name on Hugging Face, such as "
        "timm/resnet18.a1_in1k",
        printable(source));
  const std::optional<Path> weights = repository->fetch(kWeightsFile);
  if (!weights) {
    fail(
        "{} is not a file or a folder, and Hugging Face has no {} under that name. PyTorch's own "
        "files are pickles, which are never read",
        source, kWeightsFile);
  }
  return {*weights, [hub = std::move(*repository)](const std::string& file) mutable {
            return hub.fetch(file);
          }};
}

// From the YAML at the top of a model card.
std::string licence_in(const std::string& card) {
  const std::vector<std::string> lines = split(card, '\n');
  for (std::size_t i = 1; i + 1 < lines.size() && trim(lines[i]) != "---"; ++i) {
    std::string_view line = lines[i];
    if (!take(line, "license:")) continue;
    if (trim(line).empty()) line = trim(lines[i + 1]);
    take(line, "-");
    return printable(unquoted(trim(line)));
  }
  return "";
}

void read_timm_style(const Json& json, ImageStyle& style) {
  if (json.contains("input_size")) style.size = json.at("input_size").at(1).get<Index>();
  style.crop_fraction = json.value("crop_pct", style.crop_fraction);
  const std::string interpolation = json.value("interpolation", "bicubic");
  if (interpolation != "bicubic" && interpolation != "bilinear")
    fail("its interpolation is \"{}\"; it must be bicubic or bilinear", printable(interpolation));
  style.is_bicubic = interpolation == "bicubic";
  style.is_squashed = json.value("crop_mode", "") == "squash";
  style.mean = json.value("mean", style.mean);
  style.deviation = json.value("std", style.deviation);
}

void read_transformers_style(const Json& json, ImageStyle& style) {
  constexpr int kPillowsBicubic = 3;
  const Json& size = json.at("size");
  style.size = size.is_object() ? size.value("shortest_edge", size.value("height", style.size))
                                : size.get<Index>();
  style.is_squashed = !json.contains("crop_pct");
  style.crop_fraction = json.value("crop_pct", 1.0);
  style.is_bicubic = json.value("resample", 0) == kPillowsBicubic;
  style.mean = json.value("image_mean", style.mean);
  style.deviation = json.value("image_std", style.deviation);
}

void check_style(const ImageStyle& style) {
  constexpr Index kLargest = 4096;
  const auto is_fraction = [](double value) { return value >= 0 && value <= 1; };
  if (style.size < 1 || style.size > kLargest ||
      !(style.crop_fraction >= 0.25 && style.crop_fraction <= 1) || style.mean.size() != 3 ||
      style.deviation.size() != 3 || !std::ranges::all_of(style.mean, is_fraction) ||
      !std::ranges::all_of(style.deviation, is_fraction) || std::ranges::min(style.deviation) == 0)
    fail("its size, crop, mean and deviation do not describe colour images");
}

// The transformers library names the tensors of ResNet and ViT in its own way.
std::string timm_name(std::string name) {
  constexpr std::size_t kLongest = 200;
  static const std::vector<std::pair<std::regex, const char*>> rules = [] {
    std::vector<std::pair<std::regex, const char*>> all;
    for (const auto& [pattern, replacement] :
         std::initializer_list<std::pair<const char*, const char*>>{
             {R"(^(module|_orig_mod|timm_model)\.)", ""},
             {R"(^resnet\.embedder\.embedder\.convolution)", "conv1"},
             {R"(^resnet\.embedder\.embedder\.normalization)", "bn1"},
             {R"(^resnet\.encoder\.stages\.(\d)\.layers)", "layer+$1"},
             {R"(layer\.(\d)\.convolution)", "conv+$1"},
             {R"(layer\.(\d)\.normalization)", "bn+$1"},
             {R"(shortcut\.convolution)", "downsample.0"},
             {R"(shortcut\.normalization)", "downsample.1"},
             {R"(^classifier\.1)", "fc"},
             {R"(^vit\.embeddings\.cls_token)", "cls_token"},
             {R"(^vit\.embeddings\.position_embeddings)", "pos_embed"},
             {R"(^vit\.embeddings\.patch_embeddings\.projection)", "patch_embed.proj"},
             {R"(^vit\.layernorm)", "norm"},
             {R"(^vit\.encoder\.layer)", "blocks"},
             {R"(attention\.attention\.(query|key|value))", "attn.qkv"},
             {R"(attention\.output\.dense)", "attn.proj"},
             {R"(intermediate\.dense)", "mlp.fc1"},
             {R"(output\.dense)", "mlp.fc2"},
             {"layernorm_before", "norm1"},
             {"layernorm_after", "norm2"}})
      all.emplace_back(pattern, replacement);
    return all;
  }();
  if (name.size() > kLongest) return name;
  for (const auto& [pattern, replacement] : rules)
    name = std::regex_replace(name, pattern, replacement);
  // A plus marks a number that timm counts from 1.
  for (std::size_t at = name.find('+'); at < name.size() - 1; at = name.find('+', at + 1))
    ++name.erase(at, 1)[at];
  return name;
}

}  // namespace

Checkpoint::Checkpoint(const std::string& source, ImageStyle usual) : style(std::move(usual)) {
  const auto [weights, find] = files_of(source);
  file_ = std::make_unique<Safetensors>(weights);
  with_context(weights.string(), [&] { list_tensors(); });
  if (const std::optional<Path> card = find("README.md")) licence = licence_in(read_file(*card));
  bool is_from_transformers = false;
  const auto read = [&](const char* name, const auto& use) {
    const std::optional<Path> path = find(name);
    LOG_IF(WARNING, !path) << fmt::format(
        "There is no {} with the weights, so the model's usual preprocessing is assumed", name);
    if (!path) return;
    reading_json(path->string(), [&] {
      use(Json::parse(read_text_file(*path, {})));
      check_style(style);
    });
  };
  read("config.json", [&](const Json& config) {
    architecture = printable(config.value("architecture", ""));
    is_from_transformers = config.contains("model_type");
    if (is_from_transformers) layer_norm_epsilon = config.value("layer_norm_eps", 1e-12);
    if (!config.contains("pretrained_cfg")) return;
    read_timm_style(config.at("pretrained_cfg"), style);
    if (licence.empty()) licence = printable(config.at("pretrained_cfg").value("license", ""));
  });
  if (is_from_transformers)
    read("preprocessor_config.json",
         [&](const Json& config) { read_transformers_style(config, style); });
}

void Checkpoint::list_tensors() {
  constexpr std::size_t kMostTensors = 10000;
  const auto& entries = file_->entries();
  if (entries.size() > kMostTensors) fail("it has more than {} tensors", kMostTensors);
  const bool is_vit = entries.contains("vit.embeddings.cls_token");
  for (const auto& [name, entry] : entries) {
    if (name.ends_with("num_batches_tracked")) continue;
    const bool is_head = is_vit && name.starts_with("classifier.");
    Tensor& tensor = untaken_[is_head ? "head" + name.substr(name.find('.')) : timm_name(name)];
    tensor.shape = entry.shape;
    // In the order of their names, the keys would come before the queries.
    tensor.parts.insert(
        name.find(".query.") == std::string::npos ? tensor.parts.end() : tensor.parts.begin(),
        name);
  }
}

const Shape* Checkpoint::shape(const std::string& name) const {
  const auto found = untaken_.find(name);
  return found == untaken_.end() ? nullptr : &found->second.shape;
}

caffe::Blob Checkpoint::take(const std::string& name) {
  const auto tensor = untaken_.extract(name);
  if (!tensor) fail("they have no tensor \"{}\"", name);
  const std::vector<std::string>& parts = tensor.mapped().parts;
  caffe::Blob joined = file_->read(parts.front());
  for (std::size_t i = 1; i < parts.size(); ++i) {
    const caffe::Blob part = file_->read(parts[i]);
    if (part.shape != tensor.mapped().shape || part.shape.empty() ||
        joined.values.size() != i * part.values.size())
      fail("the parts of \"{}\" differ in shape", name);
    joined.shape.front() += part.shape.front();
    joined.values.insert(joined.values.end(), part.values.begin(), part.values.end());
  }
  return joined;
}

void Checkpoint::skip(const std::string& layer) {
  std::erase_if(untaken_, [&](const auto& entry) { return entry.first.starts_with(layer + '.'); });
}

void Checkpoint::check_all_taken() const {
  std::vector<std::string> names;
  names.reserve(untaken_.size());
  for (const auto& entry : untaken_) names.push_back(entry.first);
  if (!names.empty()) fail("they also have the tensors {}", printable(join_first(names, ", ")));
}

}  // namespace learner::models
