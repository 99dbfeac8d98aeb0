#include <fmt/ranges.h>
#include <glog/logging.h>

#include <cmath>

#include "base/text.hpp"
#include "caffe/format/solver_spec.hpp"
#include "data/sources/database.hpp"
#include "engine/preprocessing.hpp"
#include "models/jobs/jobs.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models {
namespace {

// How long, and in what steps, a job trains.
struct Schedule {
  Index batch;
  double epochs, rate;
};

// Few images need many passes to give enough steps, and many images teach enough in a few.
Schedule schedule_for(const Classifier& model, Index images, std::optional<double> epochs) {
  constexpr Index kUsualBatch = 32;
  constexpr double kLongerFromScratch = 10;
  const auto count = static_cast<double>(images);
  const Index batch = images >= 200'000  ? 256
                      : images >= 20'000 ? 64
                                         : std::min(kUsualBatch, images);
  const double usual = std::clamp(std::ceil(320 / std::sqrt(count)), 2.0, 30.0) *
                       (model.is_pretrained ? 1 : kLongerFromScratch);
  return {batch, epochs.value_or(usual),
          model.recipe.rate *
              std::sqrt(static_cast<double>(std::max(batch, kUsualBatch)) / kUsualBatch)};
}

std::string normalisation_text(const ImageStyle& style) {
  const auto as_pixels = [](std::vector<float> values) {
    for (float& value : values) value *= 255;
    return fmt::format("[{:g}]", fmt::join(values, ", "));
  };
  return fmt::format("{}    mean_value: {}\n    std_value: {}\n",
                     style.mean.size() == 3 ? "    to_rgb: true\n" : "", as_pixels(style.mean),
                     as_pixels(style.deviation));
}

const char* interpolation_text(const ImageStyle& style) {
  return style.is_bicubic ? "interp_mode: PIL_BICUBIC" : "interp_mode: PIL_BILINEAR";
}

std::string test_transform_text(const Classifier& model) {
  const ImageStyle& style = model.style;
  const auto resized = static_cast<Index>(static_cast<double>(model.side()) / style.crop_fraction);
  const std::string resize =
      style.is_squashed
          ? fmt::format("resize_param {{ height: {0} width: {0} {1} }}", resized,
                        interpolation_text(style))
          : fmt::format(
                "random_resize_param {{ min_size: {0} max_size: {0} resize_param {{ {1} }} }}",
                resized, interpolation_text(style));
  return fmt::format("    {}\n    crop_size: {}\n{}", resize, model.side(),
                     normalisation_text(style));
}

std::string training_transform_text(const Classifier& model) {
  // Random crops enlarge what they show, so smaller ones match the scale of a test.
  constexpr Index kMultiple = 32;
  const Index smaller =
      std::max((model.side() * 5 / 7 + kMultiple / 2) / kMultiple * kMultiple, kMultiple);
  const Index side = model.recipe.trains_smaller ? smaller : model.side();
  return fmt::format(R"(    # A random part of the image, with at least this fraction of its area.
    random_aspect_ratio_param {{ min_area_ratio: {:g} aspect_ratio_change: 0.866 resize_param {{ {} }} }}
{}    crop_size: {}
    # Remove this if left and right matter, as they do for letters or road signs.
    mirror: true
    # These help a run of some dozens of epochs, and hinder a short one.
    {}trivial_augment: true
    # erase_prob: 0.1
    # mixup_alpha: 0.2
    # cutmix_alpha: 1
{})",
                     model.recipe.least_area, interpolation_text(model.style),
                     side < model.side() ? "    # Training on smaller images than those of the "
                                           "tests is faster, and about as accurate.\n"
                                         : "",
                     side, model.is_pretrained ? "# " : "", normalisation_text(model.style));
}

std::string data_layer_text(const Name& images, const Name& label, const char* phase,
                            const std::string& transform, const std::string& source) {
  return fmt::format(R"(layer {{
  name: "input"
  type: "Data"
  top: {}
  top: {}
  include {{ phase: {} }}
  transform_param {{
{}  }}
  data_param {{
{}
    backend: LMDB
  }}
}}
)",
                     string_text(images), string_text(label), phase, transform, source);
}

std::string solver_text(const Classifier& model, const Schedule& schedule, const Name& score,
                        const NewJob& request) {
  constexpr double kMostTests = 30;
  std::string text = fmt::format(
      R"(# An epoch is one pass over the training images.
epochs: {:g}

# The rate rises to base_lr during the warm-up, and then falls to 0 along a cosine.
type: "AdamW"
base_lr: {:.3g}
momentum: 0.9
weight_decay: 0.05
lr_policy: "cosine"
warmup_epochs: {:.3g}
# Each block of layers learns at this fraction of the next block's rate.
layer_decay: {:g}
# The layers up to this one keep their weights, which saves time and suits very few images.
{}freeze_until: {}

# The ranks share the net's batch and its statistics, so any number that divides the batch gives the same result.
batch_is_global: true
sync_bn: true
random_seed: 1
display: 20
average_loss: 20

# To go on with a run that was stopped, add --snapshot auto to its command.
snapshot_minutes: 10
snapshot_keep: 2
)",
      schedule.epochs, schedule.rate, std::min(schedule.epochs / 10, 5.0), model.recipe.layer_decay,
      request.freeze_until.empty() ? "# " : "",
      string_text(request.freeze_until.empty() ? model.net.producer(model.scores)->param.bottom(0)
                                               : request.freeze_until));
  if (score.empty()) return text;
  return text + fmt::format(R"(
# Each test scores all validation images. The best weights go to solver_best.caffemodel.
test_epochs: {:g}
test_initialization: false
snapshot_best: {}
# Ends the run once this many tests in a row were no better.
# stop_patience: 5
)",
                            std::ceil(schedule.epochs / kMostTests), string_text(score));
}

// Converts the photos, and returns what the weights file should say of them.
wire::Preprocessing use_photos(const Photos& photos, Classifier& model, const NewJob& request,
                               const JobFolder& folder, JobFolder::Texts& texts) {
  NetDraft& net = model.net;
  const Name images = net.inputs().front();
  photos.convert(folder, model.side(), net.shape(images)[1] == 1);
  const data::Database database(folder.unfinished() / kTrainingDatabase);
  database.classes().check_count(photos.classes, model.scores);
  LOG(INFO) << "The classes are " << printable(join_first(database.classes().names(), ", "));
  const Schedule schedule = schedule_for(model, database.size(), request.epochs);
  LOG(INFO) << fmt::format("The job trains on {} of {} classes, for {:g} epoch{} in batches of {}",
                           counted(database.size(), "image"), photos.classes, schedule.epochs,
                           schedule.epochs == 1 ? "" : "s", schedule.batch);
  const Name label = net.unique("label");
  const auto source = [&](const char* name) {
    return fmt::format("    source: \"{}\"\n    batch_size: {}", name, schedule.batch);
  };
  texts.sources =
      comment_text("The training images, changed at random in each epoch.") +
      data_layer_text(images, label, "TRAIN", training_transform_text(model),
                      source(kTrainingDatabase) +
                          "\n    shuffle: true\n    # Draws all classes equally often, for data in "
                          "which some are rare.\n    # balance_classes: true");
  texts.losses = layer_text(net.unique("loss"), "SoftmaxWithLoss", {model.scores, label});
  Name score;
  if (photos.has_validation()) {
    texts.sources +=
        comment_text("The validation images. `learner predict` prepares images in the same way.") +
        data_layer_text(images, label, "TEST", test_transform_text(model),
                        source(kValidationDatabase));
    score = net.unique("accuracy");
    texts.losses += layer_text(score, "Accuracy", {model.scores, label}, "include { phase: TEST }");
  }
  texts.solver = solver_text(model, schedule, score, request);
  return engine::preprocessing_of(database).value();
}

wire::Preprocessing for_any_photos(const Shape& input) {
  wire::Preprocessing preprocessing;
  preprocessing.mutable_storage()->set_channels(input[1]);
  preprocessing.mutable_storage()->set_sizes_differ(true);
  preprocessing.set_height(input[2]);
  preprocessing.set_width(input[3]);
  return preprocessing;
}

}  // namespace

void write_new_job(NewJob request, JobFolder& folder) {
  std::optional<Photos> photos;
  if (!request.photos.root.empty()) {
    photos.emplace(request.photos, folder);
    request.model.classes = photos->classes;
    request.model.image_side = photos->usual_side;
  }
  Classifier model = make_classifier(request.model);
  NetDraft& net = model.net;
  if (!request.freeze_until.empty()) {
    const caffe::NetSpec spec = net.spec();
    const std::size_t last = with_context(
        "--freeze", [&] { return caffe::last_layer_named(spec, request.freeze_until); });
    if (last + 1 == spec.layers.size())
      fail("--freeze {} would leave no layer to train", printable(request.freeze_until));
  }
  JobFolder::Texts texts{.name = model.name, .description = model.description};
  texts.outputs = layer_text(net.unique("prob"), "Softmax", {model.scores});
  wire::WeightsFile notes;
  wire::Preprocessing& preprocessing = *notes.mutable_preprocessing();
  preprocessing = photos ? use_photos(*photos, model, request, folder, texts)
                         : for_any_photos(net.shape(net.inputs().front()));
  if (!photos) use_stand_in_data(net, model.scores, 2, texts);
  caffe::parse_prototxt(test_transform_text(model), kNetFile, *preprocessing.mutable_transform());
  folder.finish(net, texts, notes);
}

}  // namespace learner::models
