#pragma once

// The registry of layer types. All that the rest of the program knows about a type is here, so no
// other code compares a type's name.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "caffe/format/schema.hpp"

namespace learner::caffe {

class Layer;
struct LayerSpec;

// What a layer is for.
enum class Role {
  compute,  // It makes its tops from its bottoms, its weights or its settings.
  input,    // The caller fills its tops.
  source,   // It reads records.
  loss,     // Its first top has a loss weight of 1 unless the file gives one.
  score,    // It rates each batch, as Accuracy does, and is not minimised.
  metric,   // Its tops are computed on the host from all the batches of a test.
  sink,     // It only uses up its bottoms.
};

// Of a layer that compares class scores, its first bottom, with labels, its second.
struct Classifier {
  enum class Activation { none, softmax, sigmoid };

  Activation activation = Activation::none;  // It turns the scores into probabilities.
  int axis = 1;                              // Of the classes.
  std::optional<int> ignored_label = {};
  bool averages_counted_labels = false;  // Its first top is a mean over those that are not ignored.

  // Otherwise each class has a target of its own.
  bool has_one_label() const { return activation != Activation::sigmoid; }
};

// Of a layer that reads records.
struct SourceType {
  enum class Content { rows, text, table, images, images_with_boxes, images_with_keypoints };

  // The field of LayerParameter that has its `source` and `batch_size`, and perhaps `shuffle`.
  std::string message;
  Content content = Content::rows;
  bool skips_at_random = false;  // The message's rand_skip counts.

  bool has_images() const { return content >= Content::images; }
  bool has_annotations() const { return content > Content::images; }
  // Each sample of the global batch reads on where it stopped in the last one.
  bool reads_streams() const { return content == Content::text; }
};

struct LayerType {
  static constexpr int kAny = INT32_MAX;

  struct Count {
    int least = 1;
    int most = 1;
  };

  // What its first top means to someone who asks for a net's result.
  enum class Result {
    values,
    positions,  // Never scores of classes.
    boxes,
    one_part,  // Its other tops are as important.
    penalty,   // A loss that only helps another.
  };

  // A fork's name for the type. `translate` adjusts the fields of a layer that has that name.
  struct Alias {
    std::string name;
    void (*translate)(caffe::LayerParameter&) = nullptr;
  };

  std::string name;
  void (*emit)(Layer&) = nullptr;
  Count bottoms = {};
  Count tops = {};
  Role role = Role::compute;
  Classifier (*classifier)(const caffe::LayerParameter&) = nullptr;
  std::optional<SourceType> source = {};
  Result result = Result::values;
  std::optional<Alias> alias = {};

  // Its first blobs are so many running sums, behind which forks keep a scale and a shift.
  int statistics = 0;
  bool scales_channels = false;  // Intel's Caffe folds it into such a layer before it.
  bool embeds_words = false;     // Its weights are bound to a vocabulary.
  // Takes defaults for a test net's layer from the solver.
  void (*inherit)(caffe::LayerParameter&, const caffe::SolverParameter&) = nullptr;
};

constexpr LayerType::Count kSome{1, LayerType::kAny};

// A layer's file holds one of these for each type that it defines.
struct RegisterLayer {
  explicit RegisterLayer(LayerType type);
};

// For a name or an alias. An unknown name gives a type without `emit`.
const LayerType& layer_type(const std::string& name);

// The same, but it throws a FieldError that suggests or lists the known names.
const LayerType& known_layer_type(const std::string& name);

std::vector<std::string> layer_type_names();

// Throws if any of the layers needs something of Caffe or a fork that is known and not supported.
// The message starts with `where`, and lists all such things with what to do.
void refuse_unsupported(const std::vector<caffe::LayerParameter>& layers, const std::string& where);

}  // namespace learner::caffe
