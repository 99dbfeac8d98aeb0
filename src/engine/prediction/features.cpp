#include <glog/logging.h>

#include <deque>

#include "base/error.hpp"
#include "data/sources/database_writer.hpp"
#include "engine/evaluation.hpp"
#include "engine/prediction/predict.hpp"
#include "engine/prediction/result_blob.hpp"
#include "engine/preprocessing.hpp"
#include "engine/weights.hpp"

namespace learner::engine {

using data::DatabaseWriter;

namespace {

// A Datum has three axes.
caffe::PixelFormat sample_format(Shape blob) {
  blob.resize(std::max<std::size_t>(blob.size(), 4), 1);
  return {blob[1], {blob[2], element_count(blob, 3, blob.size())}};
}

class FeatureWriter {
 public:
  FeatureWriter(const Path& path, bool is_leveldb)
      : writer_(is_leveldb ? std::make_unique<DatabaseWriter>(path, DatabaseWriter::LevelDb{})
                           : std::make_unique<DatabaseWriter>(path)) {}

  // `batch` has the floats of samples of that format.
  void add(std::string_view batch, const caffe::PixelFormat& format) {
    caffe::Datum datum;
    datum.set_channels(static_cast<int>(format.channels));
    datum.set_height(static_cast<int>(format.size.height));
    datum.set_width(static_cast<int>(format.size.width));
    datum.mutable_float_data()->Resize(static_cast<int>(element_count(format.shape())), 0);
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

void extract_features(distributed::World& world, backend::Device& device,
                      const caffe::NetSpec& spec, FeatureOptions options) {
  caffe::NetRequest request;
  std::deque<FeatureWriter> writers;
  for (std::size_t i = 0; i < options.blobs.size(); ++i) {
    request.fetched.push_back({caffe::top_named(spec, options.blobs[i])});
    if (world.is_root()) writers.emplace_back(options.databases[i], options.writes_leveldb);
  }
  const Model model(ModelSpec{{spec},
                              data::source_opener(stored_names(options.weights)),
                              device.target(),
                              {},
                              budget_on(world, device, options.memory),
                              {request}});
  Replica replica(world, device, model, 0);
  load_all_weights(replica, std::move(options.weights));
  Net net(replica, 0, test_shard(world, model.nets.front(), 0, options.batches));
  for (Index turn = 0; turn < divide_up<Index>(options.batches, net.shard().ranks); ++turn) {
    std::vector<caffe::Blob> blobs(options.blobs.size());
    if (turn < net.shard().own_batches()) {
      net.enqueue_pass();
      blobs = net.take_result_in_range().fetched;
    }
    for (std::size_t i = 0; i < blobs.size(); ++i) {
      const std::vector<float>& values = blobs[i].values;
      const std::vector<caffe::PixelFormat> formats = world.gather(sample_format(blobs[i].shape));
      const std::vector<std::string> batches = world.gather_text(
          {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
      for (int rank = 0; rank < world.size() && world.is_root(); ++rank)
        writers[i].add(batches[rank], formats[rank]);
    }
  }
  refuse_damage(world, net);
  for (std::size_t i = 0; i < writers.size(); ++i) writers[i].finish(options.blobs[i]);
  LOG(INFO) << "Successfully extracted the features!";
}

}  // namespace learner::engine
