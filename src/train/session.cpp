#include "train/session.hpp"

#include "plan/verify.hpp"

namespace learner {

Session::Session(World& world, Device& device, const Model& model, std::uint64_t seed)
    : world(world),
      device(device),
      model(model),
      seed(seed),
      arena(device.allocate(model.memory_use().arena, MemoryKind::device)),
      state(device, model.table, model.layout) {
  const Program& program = model.nets.front().program;
  const auto signatures = world.gather(collective_signature(program.plans()));
  for (std::size_t rank = 0; rank < signatures.size(); ++rank) {
    if (signatures[rank] == signatures.front()) continue;
    fail("ranks 0 and {} have different nets; give every host the same files and flags", rank);
  }
}

}  // namespace learner
