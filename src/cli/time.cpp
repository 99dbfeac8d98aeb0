#include <glog/logging.h>

#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"
#include "train/timing.hpp"
#include "train/weights.hpp"

namespace learner::cli {
namespace {

constexpr int kUsualIterations = 50;

}  // namespace

void time_command(World& world) {
  const int iterations = positive("iterations", FLAGS_iterations).value_or(kUsualIterations);
  const ChosenNet chosen = chosen_net(caffe::TRAIN);
  const std::unique_ptr<Device> device = open_device(world);
  const Model model({chosen.spec}, chosen.open_source, device->target(),
                    assumed_step(world.size()));
  Session session(world, *device, model, 0);
  initialise_weights(session, {});
  const Index batch = model.nets.front().net.graph.batch;
  LOG(INFO) << fmt::format("Timing {} {} at batch {} on {}", iterations,
                           model.nets.front().program.update ? "training steps" : "forward passes",
                           batch, device->description());

  const Timing timing = time_steps(session, iterations);
  for (const Timing::Part& part : timing.parts) {
    LOG(INFO) << fmt::format("{:>24}  forward: {:9.3f} ms  backward: {:9.3f} ms", part.name,
                             1e3 * part.forward_seconds, 1e3 * part.backward_seconds);
  }
  LOG(INFO) << fmt::format("Average step: {:g} ms", 1e3 * timing.step_seconds);
  LOG(INFO) << fmt::format("Throughput: {:.2f} images/s",
                           static_cast<double>(batch * world.size()) / timing.step_seconds);
}

}  // namespace learner::cli
