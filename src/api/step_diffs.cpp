#include "api/step_diffs.hpp"

#include <algorithm>

namespace learner::api {

using backend::State;
using compiler::ParameterId;

namespace {

void show_diffs(LiveNet& net, const std::function<std::vector<float>(ParameterId)>& read) {
  engine::Replica& replica = *net.model().replica;
  net.clear_parameter_gradients();
  for (const ParameterId id : replica.model.layout.learned) {
    caffe::LiveArray& diff = *replica.parameters.blob(id)->diff;
    diff.defer(caffe::make_source(
        [read, id](caffe::LiveArray& array) { array.assign(array.shape(), read(id)); }));
    if (diff.is_viewed()) diff.values();
  }
}

}  // namespace

void show_gradients(LiveNet& net, engine::Net& steps) {
  show_diffs(net, std::bind_front(&engine::Net::gradient, &steps));
}

// The ranks may have made different edits, as by adding noise.
void take_edited_gradients(engine::Replica& replica, engine::Net& steps) {
  const std::vector<ParameterId>& learned = replica.model.layout.learned;
  const auto diff = [&](std::size_t i) { return replica.parameters.blob(learned[i])->diff; };
  std::vector<double> readers(learned.size());
  for (std::size_t i = 0; i < learned.size(); ++i) readers[i] = diff(i)->source() ? 0 : 1;
  replica.world.sum(readers);
  for (std::size_t i = 0; i < learned.size(); ++i) {
    if (readers[i] > 0) steps.set_gradient(learned[i], replica.world.mean(diff(i)->values()));
  }
}

void show_updates(LiveNet& net, const std::shared_ptr<const State::HeldWeights>& before) {
  engine::Replica& replica = *net.model().replica;
  // A difference of weights is less exact than SGD's history, which is that same value.
  const bool has_history =
      replica.model.options.training->rule.descent.method == ops::Descent::Method::sgd;
  const auto subtracted = [&state = replica.state, before = has_history ? nullptr : before,
                           after = has_history ? nullptr
                                               : replica.state.hold_weights()](ParameterId id) {
    if (!before) return state.read(State::Part::history, id);
    std::vector<float> values = state.read(*before, id);
    std::ranges::transform(values, state.read(*after, id), values.begin(), std::minus());
    return values;
  };
  show_diffs(net, subtracted);
}

void forget_updates(engine::Replica& replica) {
  for (const ParameterId id : replica.model.layout.learned)
    replica.parameters.blob(id)->diff->abandon();
}

}  // namespace learner::api
