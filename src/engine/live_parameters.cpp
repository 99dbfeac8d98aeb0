#include "engine/live_parameters.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/error.hpp"

namespace learner::engine {

using backend::State;
using caffe::LiveArray;
using compiler::ParameterId;

// An array, and the parameters that have its values. There are several if nets share it.
class LiveParameters::Mirror {
 public:
  Mirror(std::shared_ptr<LiveArray> array, State& state, ParameterId id)
      : array(std::move(array)), copies_{{&state, id}} {}

  void follow_devices() {
    const auto changed = std::ranges::find_if(
        copies_, [](const Copy& copy) { return copy.version != copy.state->version_of(copy.id); });
    if (changed == copies_.end()) return;
    std::ranges::copy(changed->state->read(State::Part::weights, changed->id),
                      array->memory().begin());
    note_values(array->checksum());
    changed->is_current = true;
  }

  void push_to(const State& state) {
    if (checksum_ && array->take_exposure()) {
      if (const std::uint64_t now = array->checksum(); now != checksum_) note_values(now);
    }
    if (copies_.size() > 1) follow_devices();
    for (Copy& copy : copies_) {
      if (copy.state != &state || copy.is_current) continue;
      const std::span<const float> values = array->memory();
      copy.state->overwrite(copy.id, {values.begin(), values.end()});
      copy = {copy.state, copy.id, copy.state->version_of(copy.id), true};
    }
  }

  void add(State& state, ParameterId id) {
    follow_devices();
    copies_.push_back({&state, id, state.version_of(id), false});
  }

  // The others keep the newest values.
  void remove(const State& state) {
    if (copies_.size() > 1) follow_devices();
    std::erase_if(copies_, [&](const Copy& copy) { return copy.state == &state; });
  }

  const std::shared_ptr<LiveArray> array;

 private:
  struct Copy {
    State* state;
    ParameterId id;
    std::optional<std::uint64_t> version = {};  // The last that the array has taken into account.
    bool is_current = true;                     // Whether it lacks no edit of the array.
  };

  // The array now has the newest values.
  void note_values(std::uint64_t sum) {
    checksum_ = sum;
    for (Copy& copy : copies_) copy = {copy.state, copy.id, copy.state->version_of(copy.id), false};
  }

  std::vector<Copy> copies_;
  std::optional<std::uint64_t> checksum_;
};

LiveParameters::~LiveParameters() {
  for (const auto& [id, blob] : blobs_) blob->diff->abandon();
  for (const auto& [id, mirror] : mirrors_) {
    try {
      mirror->remove(state_);
    } catch (const std::exception& error) {
      LOG(ERROR) << "A shared parameter could not be read: " << error.what();
    }
  }
}

const std::shared_ptr<caffe::LiveBlob>& LiveParameters::blob(ParameterId id) {
  if (!blobs_.contains(id))
    attach(id, std::make_shared<caffe::LiveBlob>(state_.table().parameters[id].shape));
  return blobs_[id];
}

void LiveParameters::attach(ParameterId id, const std::shared_ptr<caffe::LiveBlob>& blob) {
  blob->diff = blobs_.emplace(id, blob).first->second->diff;  // Layers may share it.
  const auto mirror = std::make_shared<Mirror>(blob->data, state_, id);
  mirrors_.emplace(id, mirror);
  blob->data->fix_shape();
  blob->data->defer(caffe::make_source([weak = std::weak_ptr(mirror)](LiveArray&) {
    if (const auto alive = weak.lock()) alive->follow_devices();
  }));
}

void LiveParameters::share(ParameterId id, LiveParameters& other, ParameterId others) {
  caffe::LiveBlob& own = *blob(id);
  if (own.data == other.blob(others)->data) return;
  std::shared_ptr<Mirror>& mirror = mirrors_.lower_bound(id)->second;
  mirror->remove(state_);
  mirror = other.mirrors_.lower_bound(others)->second;
  mirror->add(state_, id);
  own.data = mirror->array;
}

void LiveParameters::push() {
  for (const auto& [id, mirror] : mirrors_) mirror->push_to(state_);
  update_views();
}

void LiveParameters::push(ParameterId id) {
  const auto [first, end] = mirrors_.equal_range(id);
  for (auto entry = first; entry != end; ++entry) entry->second->push_to(state_);
}

void LiveParameters::update_views() {
  for (const auto& [id, mirror] : mirrors_) {
    if (mirror->array->is_viewed()) mirror->follow_devices();
  }
}

}  // namespace learner::engine
