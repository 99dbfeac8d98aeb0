#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/shape.hpp"
#include "caffe.pb.h"
#include "caffe/format/origin.hpp"

namespace learner {

struct LayerSpec {
  caffe::LayerParameter param;  // Its phase is always set.
  Origin origin;
  bool has_silenced_labels = false;  // Only Silence reads its second top.

  // `net.prototxt:41: layer "conv2"`.
  std::string where(const std::string& field = "") const;

  // Tells the layer's random draws from those of other layers.
  std::uint64_t random_key() const;

  template <class... Values>
  [[noreturn]] void fail(const std::string& field, fmt::format_string<Values...> format,
                         Values&&... values) const {
    learner::fail("{}: {}", where(field), fmt::format(format, std::forward<Values>(values)...));
  }
};

// The layers of a net that are present in one state, in today's syntax.
struct NetSpec {
  std::string name;
  Origin origin;
  std::vector<LayerSpec> layers;
  caffe::NetParameter settings = {};  // The file's fields outside its layers.
};

// Each layer adds its own when it is registered. A program without layers has none.
std::set<std::string>& known_layer_types();

// A net file as it was written, with the layers of all its phases and stages.
struct NetFile {
  caffe::NetParameter param;
  Origin origin;
};

NetFile read_net(const Path& file, const JobFiles& files = {});
NetFile parse_net(const std::string& text, const Path& name, const JobFiles& files = {});

// A layer of that type and name that reads one of another's bottoms, to go before that one.
LayerSpec bottom_reader(const LayerSpec& beside, int bottom, const char* type,
                        const std::string& top);

// The layer that the net's own `input` fields stand for.
LayerSpec input_layer(const NetFile& file);

// The state is `phase`, then the file's own state, then `overrides`; stages add up.
NetSpec select_layers(const NetFile& file, caffe::Phase phase, const caffe::NetState& overrides);

// The samples in a pass: the batch of the first data layer, or else the first axis of the first
// Input top, or else of the first DummyData top. At least 1.
Index batch_size(const NetSpec& net);

// Data layers change in proportion. Of the Input and DummyData tops, those change whose first axis
// is the batch; the others are constants.
void set_batch_size(NetSpec& net, int batch);

bool reads_streams(const NetSpec& net);

// What the layers that read records have in common, though each type has a message of its own.
struct DataSpec {
  // "data_param.source".
  std::string field(const std::string& name) const { return message + "." + name; }

  std::string message;
  std::string source;
  Index batch;
  bool shuffles = false;
  bool is_in_streams = false;  // Each sample of the global batch reads on where it stopped.
  Index most_skipped = 0;      // Below this many records are skipped at the start.
};

// Empty for other layers.
std::optional<DataSpec> data_spec(const caffe::LayerParameter& param);

bool reads_annotations(const caffe::LayerParameter& param);
bool reads_streams(const caffe::LayerParameter& param);

// For a layer that has a DataSpec.
void set_data_batch(caffe::LayerParameter& param, std::uint32_t batch);

// Makes it a Data layer, unless it reads annotations, that takes its records' pixels as they come:
// with no resize, crop or mean image.
void make_plain_data_layer(caffe::LayerParameter& param);

}  // namespace learner
