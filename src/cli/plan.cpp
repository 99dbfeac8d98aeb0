#include "cli/commands.hpp"
#include "cli/devices.hpp"
#include "cli/flags.hpp"

namespace learner::cli {

void plan_command(World& world) {
  const ChosenNet chosen = chosen_net(caffe::TRAIN);
  const Model model({chosen.spec}, chosen.open_source, chosen_target(world),
                    assumed_step(world.size()));
  if (!world.is_root()) return;
  const CompiledNet& compiled = model.nets.front();
  const auto describe = FLAGS_json ? plan_json : plan_text;
  fmt::print("{}", describe(compiled.net, model.table, compiled.program, model.memory_use()));
}

}  // namespace learner::cli
