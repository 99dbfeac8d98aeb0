#include "api/loaded_model.hpp"

#include <glog/logging.h>

#include "base/outputs.hpp"
#include "base/text.hpp"
#include "engine/preprocessing.hpp"
#include "engine/weights.hpp"
#include "train/snapshot.hpp"

namespace learner::api {
namespace {

struct OwnModel {
  OwnModel(Context::Implementation& context, const engine::ModelSpec& spec, std::uint64_t seed)
      : model(spec), replica(context.world, context.device(), model, seed) {}

  const engine::Model model;
  engine::Replica replica;
};

caffe::NetSpec read_layers(const Path& prototxt, const NetOptions& options, const JobFiles& files) {
  caffe::NetState state;
  state.set_phase(options.phase == NetOptions::Phase::train ? caffe::TRAIN : caffe::TEST);
  state.set_level(options.level);
  for (const std::string& stage : options.stages) state.add_stage(stage);
  return caffe::select_layers(caffe::read_net(prototxt, files), state.phase(), state);
}

// The training metadata that was stored with the weights is saved with them again.
wire::WeightsFile notes_for(const engine::Model& model,
                            const std::vector<caffe::Weights>& weights) {
  wire::WeightsFile notes = engine::notes_of(model);
  if (const auto stored = caffe::stored_preprocessing(weights))
    *notes.mutable_preprocessing() = *stored;
  if (!notes.vocabulary().empty()) return notes;
  for (const wire::Vocabulary& words : engine::stored_names(weights).vocabularies)
    *notes.add_vocabulary() = words;
  return notes;
}

}  // namespace

LoadedModel load_model(const std::shared_ptr<Context::Implementation>& context,
                       const Path& prototxt, const NetOptions& options, bool needs_all_weights) {
  LoadedModel loaded{context, {}, {}};
  context->call_together([&] {
    const JobFiles files = context->world.root_files();
    const caffe::NetSpec layers = read_layers(prototxt, options, files);
    std::vector<caffe::Weights> weights = caffe::read_weights(options.weights, files);
    // No gradient accumulation, because the caller reads and sets blobs as whole batches.
    const engine::Budget budget =
        engine::budget_on(context->world, context->device(), {.accumulates = false});
    const auto own = std::make_shared<OwnModel>(
        *context,
        engine::ModelSpec{{layers},
                          data::source_opener(engine::stored_names(weights)),
                          context->device().target(),
                          {},
                          budget},
        options.seed);
    loaded.replica = {own, &own->replica};
    loaded.notes = notes_for(own->model, weights);
    if (needs_all_weights && !weights.empty())
      return engine::load_all_weights(own->replica, std::move(weights));
    const engine::WeightsOrigins origins =
        engine::initialise_weights(own->replica, std::move(weights));
    LOG_IF(WARNING, !origins.files.empty() && !origins.filled.empty())
        << fmt::format("The weights lack these layers, which start from their fillers: {}",
                       join_first(origins.filled, ", "));
  });
  return loaded;
}

void LoadedModel::load_weights(const Path& file, const JobFiles& files) const {
  std::vector<caffe::Weights> weights = caffe::read_weights({file}, files);
  replica->parameters.push();
  engine::load_weights(*replica, std::move(weights.front()));
  replica->parameters.update_views();
  if (on_load) on_load(file);
}

void LoadedModel::save_weights(const Path& file, caffe::SnapshotFormat format) const {
  context->call([&] {
    replica->parameters.push();
    backend::StateCopy copy(replica->state);
    copy.take();
    train::check_weights_fit_format(replica->model, {"", format, false, notes});
    prepare_output(file, Existing::renewed);
    write_output(
        file,
        caffe::weights_bytes(engine::net_with_weights(replica->model, copy, false), notes, format),
        Existing::renewed);
  });
}

}  // namespace learner::api
