#include <glog/logging.h>

#include <deque>

#include "base/error.hpp"
#include "data/sources/database_writer.hpp"
#include "engine/evaluation.hpp"
#include "engine/prediction/predict.hpp"
#include "engine/prediction/result_blob.hpp"
#include "engine/preprocessing.hpp"
#include "engine/weights.hpp"

namespace learner {
namespace {

// An output of its own for a blob, which other layers may read too.
std::string add_output(NetSpec& net, const std::string& blob) {
  check_has_blob(net, blob);
  LayerSpec& layer = net.layers.emplace_back(LayerSpec{{}, net.origin});
  layer.param.set_name(fmt::format("features {} of {}", net.layers.size(), blob));
  layer.param.set_type("Split");
  layer.param.set_phase(caffe::TEST);
  layer.param.add_bottom(blob);
  layer.param.add_top(layer.param.name());
  return layer.param.name();
}

class FeatureWriter {
 public:
  FeatureWriter(const Path& path, bool is_leveldb)
      : writer_(is_leveldb ? std::make_unique<DatabaseWriter>(path, DatabaseWriter::LevelDb{})
                           : std::make_unique<DatabaseWriter>(path)) {}

  // `batch` has the floats of a blob of that shape.
  void add(std::string_view batch, Shape shape) {
    shape.resize(std::max<std::size_t>(shape.size(), 4), 1);
    caffe::Datum datum;
    datum.set_channels(static_cast<int>(shape[1]));
    datum.set_height(static_cast<int>(shape[2]));
    datum.set_width(static_cast<int>(element_count(shape, 3, shape.size())));
    datum.mutable_float_data()->Resize(static_cast<int>(element_count(shape, 1, shape.size())), 0);
    while (!batch.empty()) {
      batch.remove_prefix(
          batch.copy(reinterpret_cast<char*>(datum.mutable_float_data()->mutable_data()),
                     datum.float_data_size() * sizeof(float)));
      writer_->add(fmt::format("{:010}", written_++), datum.SerializeAsString());
    }
  }

  void finish(const std::string& blob) {
    writer_->finish();
    LOG(INFO) << fmt::format("Extracted features of {} query images for feature blob {}", written_,
                             blob);
  }

 private:
  std::unique_ptr<DatabaseWriter> writer_;
  Index written_ = 0;
};

}  // namespace

void extract_features(World& world, Device& device, NetSpec net, FeatureOptions options) {
  std::vector<std::string> tops;
  std::deque<FeatureWriter> writers;
  for (std::size_t i = 0; i < options.blobs.size(); ++i) {
    tops.push_back(add_output(net, options.blobs[i]));
    if (world.is_root()) writers.emplace_back(options.databases[i], options.writes_leveldb);
  }
  const Model model(ModelSpec{{net},
                              source_opener(stored_names(options.weights)),
                              device.target(),
                              {},
                              budget_on(world, device, options.memory)});
  Replica replica(world, device, model, 0);
  load_all_weights(replica, std::move(options.weights));
  const CompiledNet& compiled = model.nets.front();
  Net runner(replica, compiled, test_shard(world, compiled, 0, options.batches, compiled.batch()));
  for (Index turn = 0; turn < divide_up<Index>(options.batches, runner.shard().ranks); ++turn) {
    StepResult result;
    if (turn < runner.shard().own_batches()) {
      runner.enqueue_pass();
      result = runner.take_result();
    }
    for (std::size_t i = 0; i < tops.size(); ++i) {
      const auto output = std::ranges::find(result.outputs, tops[i], &OutputValues::name);
      std::vector<float> values;
      if (output != result.outputs.end())
        values.assign(output->values.begin(), output->values.end());
      for (const std::string& batch : world.gather_text(
               {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)})) {
        if (world.is_root())
          writers[i].add(
              batch, std::ranges::find(compiled.net.tops, tops[i], &NetGraph::Top::name)->shape);
      }
    }
  }
  refuse_damage(world, runner);
  for (std::size_t i = 0; i < writers.size(); ++i) writers[i].finish(options.blobs[i]);
  LOG(INFO) << "Successfully extracted the features!";
}

}  // namespace learner
