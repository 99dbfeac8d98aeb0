#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "models/pretrained/safetensors.hpp"

namespace learner::models {

// How a model's images were prepared for its tests. Channels are R, G, B, with values from 0 to 1.
struct ImageStyle {
  Index size = 224;
  double crop_fraction = 0.875;  // Of the resized image's shorter side.
  bool is_bicubic = true;
  bool is_squashed = false;  // The resize ignores the aspect ratio.
  std::vector<float> mean{0.485F, 0.456F, 0.406F}, deviation{0.229F, 0.224F, 0.225F};
};

// Pretrained weights, under the names that timm gives them.
class Checkpoint {
 public:
  // `source` is a .safetensors file, a folder with one, or a repository on Hugging Face. `usual`
  // holds unless the files beside the weights say otherwise.
  Checkpoint(const std::string& source, ImageStyle usual);

  // Null if there is no such tensor.
  const Shape* shape(const std::string& name) const;
  caffe::Blob take(const std::string& name);
  // Leaves out the tensors of a layer.
  void skip(const std::string& layer);
  // Weights that are left over belong to another architecture.
  void check_all_taken() const;

  ImageStyle style;
  std::string licence;       // Empty if it is not known.
  std::string architecture;  // The same.
  std::optional<double> layer_norm_epsilon;

 private:
  struct Tensor {
    Shape shape;
    std::vector<std::string> parts;  // The file's tensors, joined along the first axis.
  };

  void list_tensors();

  std::unique_ptr<Safetensors> file_;
  std::map<std::string, Tensor> untaken_;
};

}  // namespace learner::models
