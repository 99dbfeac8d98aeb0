#pragma once

#include <compare>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/shape.hpp"
#include "caffe/format/layer_type.hpp"
#include "caffe/format/origin.hpp"
#include "caffe/format/schema.hpp"

namespace learner::caffe {

struct LayerSpec {
  caffe::LayerParameter param;  // Its phase is always set.
  Origin origin;
  bool has_silenced_labels = false;  // Only a sink reads its second top.
  float rate_factor = 1;             // The solver's, on top of each lr_mult.

  // Its statistics then stay as they are too.
  bool is_frozen() const { return rate_factor == 0; }
  const LayerType& type() const { return layer_type(param.type()); }
  Role role() const { return type().role; }
  std::optional<Classifier> classifier() const;
  bool reads_streams() const { return type().source && type().source->reads_streams(); }
  // Whether it is a host layer that gives samples, as a Python data layer does.
  bool feeds_from_host() const { return type().make_host != nullptr && param.bottom().empty(); }

  // `net.prototxt:41: layer "conv2"`.
  std::string where(const std::string& field = "") const;

  // Makes the layer's random numbers differ from those of other layers.
  std::uint64_t random_key() const;

  template <class... Values>
  [[noreturn]] void fail(const std::string& field, fmt::format_string<Values...> format,
                         Values&&... values) const {
    learner::fail("{}: {}", where(field), fmt::format(format, std::forward<Values>(values)...));
  }
};

// The layers of a net that are present in one state, in the current syntax.
struct NetSpec {
  std::string name;
  Origin origin;
  std::vector<LayerSpec> layers;
  caffe::NetParameter settings = {};  // The file's fields outside its layers.
};

// A top of a layer. Unlike a blob's name, it tells apart the values before and after a layer that
// works in place.
struct TopId {
  auto operator<=>(const TopId&) const = default;

  std::size_t layer;
  int index;
};

// A bottom of a layer. Unlike the top that it reads, it has the gradient of that layer alone.
struct BottomId {
  auto operator<=>(const BottomId&) const = default;

  std::size_t layer;
  int index;
};

// The last top of that name among the first `end` layers.
std::optional<TopId> find_top(const NetSpec& net, const std::string& blob,
                              std::size_t end = SIZE_MAX);

// Like find_top, but throws if there is none.
TopId top_named(const NetSpec& net, const std::string& blob, std::size_t end = SIZE_MAX);

// The top that a layer reads as a bottom.
TopId top_behind(const NetSpec& net, std::size_t layer, int bottom);

// For each layer, whether those tops depend on it. Nothing is needed for a top that is `given`.
std::vector<bool> layers_needed_for(const NetSpec& net, const std::vector<TopId>& tops,
                                    const std::set<TopId>& given = {});

// A net file as it was written, with the layers of all its phases and stages.
struct NetFile {
  caffe::NetParameter param;
  Origin origin;
};

NetFile read_net(const Path& file, const JobFiles& files = {});
NetFile parse_net(const std::string& text, const Path& name, const JobFiles& files = {});

// The layer that the net's own `input` fields stand for.
LayerSpec input_layer(const NetFile& file);

// The state is `phase`, then the file's own state, then `overrides`; stages accumulate.
NetSpec select_layers(const NetFile& file, caffe::Phase phase, const caffe::NetState& overrides);

// The number of samples in a pass: the batch of the first data layer, or else the first axis of the
// first Input top, or else of the first DummyData top. At least 1.
Index batch_size(const NetSpec& net);

// Data layers change in proportion. An Input or DummyData top changes if its first axis is the
// batch; the others are constants.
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
  bool balances = false;   // It then shuffles too.
  Index most_skipped = 0;  // A random number of records, below this, is skipped at the start.
};

// Empty for other layers.
std::optional<DataSpec> data_spec(const caffe::LayerParameter& param);

// The layer must have a DataSpec.
google::protobuf::Message& source_message(caffe::LayerParameter& param);
void set_data_batch(caffe::LayerParameter& param, std::uint32_t batch);

// Turns any layer into a Data layer with that batch size.
void make_database_layer(caffe::LayerParameter& param, std::uint32_t batch);

// Turns the layer into a Data layer, unless it reads annotations. It then takes its records' pixels
// unchanged, with no resize, crop or mean image.
void make_plain_data_layer(caffe::LayerParameter& param);

}  // namespace learner::caffe
