#include "backend/cpu/cpu_device.hpp"
#include "backend/cpu/threads.hpp"
#include "engine/weights.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

// Each kind of convolution leads a sweep in it, forward and backward, over many blocks of rows.
std::string net_of_sweeps(Index batch) {
  std::string text = fmt::format(
      "layer {{ type: 'DummyData' top: 'x' dummy_data_param {{ shape {{ dim: [{}, 3, 46, 38] }} "
      "data_filler {{ type: 'gaussian' }} }} }}",
      batch);
  const auto add = [&](const std::string& type, const std::string& bottoms, const std::string& top,
                       const std::string& fields = "") {
    text += fmt::format("layer {{ name: '{}' type: '{}' bottom: [{}] top: '{}' {} }}\n",
                        text.size(), type, bottoms, top, fields);
  };
  const auto unit = [&](const std::string& bottom, const std::string& top,
                        const std::string& window, const std::string& activation) {
    add("Convolution", "'" + bottom + "'", top,
        "convolution_param { bias_term: false weight_filler { type: 'msra' } " + window + " }");
    for (const std::string& type : {std::string("BatchNorm"), std::string("Scale"), activation})
      add(type, "'" + top + "'", top);
  };
  unit("x", "a", "num_output: 32 kernel_size: 3 pad: 1", "ReLU");
  unit("a", "b", "num_output: 32 kernel_size: 3 pad: 1", "ReLU6");
  unit("b", "c", "num_output: 58 kernel_size: 1", "Swish");
  unit("c", "d", "num_output: 58 group: 58 kernel_size: 3 pad: 1 stride: 2", "ReLU");
  unit("a", "e", "num_output: 58 kernel_size: 3 pad: 1 stride: 2", "TanH");
  add("Eltwise", "'d', 'e'", "f");
  add("Concat", "'f', 'd'", "g");
  add("ShuffleChannel", "'g'", "h", "shuffle_channel_param { group: 2 }");
  add("Pooling", "'h'", "i", "pooling_param { kernel_size: 3 stride: 2 }");
  add("BatchNorm", "'i'", "j");
  add("Sigmoid", "'j'", "k", "loss_weight: 0.01");
  return text;
}

TEST_CASE("sweeps give the bits of their ops run in turn, on any number of threads", "[cpu]") {
  const int threads = GENERATE(1, 2, 5);
  const Index batch = GENERATE(1, 6);
  CAPTURE(threads, batch);
  World alone(World::Alone{}, world());
  const std::unique_ptr<Device> device = cpu::make_device(alone, threads);
  const auto train = [&](const std::set<Fusion>& left_out) {
    const Model model({net_from_text(net_of_sweeps(batch))}, {}, device->target(),
                      {Training{}, left_out});
    const auto sweeps =
        std::ranges::count_if(model.nets.front().program.last.steps,
                              [](const Step& step) { return step.sweep.steps > 1; });
    CHECK((left_out.empty() ? sweeps >= 10 : sweeps == 0));
    const auto fed = std::ranges::count_if(model.nets.front().program.last.steps,
                                           [](const Step& step) { return step.sweep.feeders > 0; });
    CHECK((left_out.empty() ? fed >= 6 : fed == 0));
    Replica replica(alone, *device, model, 5);
    initialise_weights(replica, {});
    Net net(replica);
    for (int step = 0; step < 3; ++step) {
      net.enqueue_step({.rate = 0.01F, .momentum = 0.9F});
      net.take_result();
    }
    return state_values(replica);
  };
  CHECK((train({}) == train({Fusion::sweeps})));
  cpu::use_threads(world().core_share());
}

}  // namespace
}  // namespace learner::testing
