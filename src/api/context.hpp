#pragma once

#include <functional>

#include "backend/cpu/threads.hpp"
#include "engine/devices.hpp"
#include "learner/context.hpp"

namespace learner {

class Context::Implementation : Immovable {
 public:
  // One that `is_alone` involves no other rank, even under mpirun.
  explicit Implementation(const ContextOptions& options, bool is_alone = false);

  // Every call into the library goes through one of these. They change process-wide settings only
  // while `action` runs.
  void call(const std::function<void()>& action);
  // For work that all ranks do together. If it throws on one, the others throw too.
  void call_together(const std::function<void()>& action);

  backend::Device& device() const { return *opened.device; }

  const bool is_quiet;
  distributed::World world;
  engine::OpenDevice opened;
};

}  // namespace learner
