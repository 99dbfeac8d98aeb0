#pragma once

#include "graph/op.hpp"

namespace learner::ops {

// Moves a tensor between the arena and the host. It has no kernel: a device copies it as it does
// any bytes.
struct Copy : Op {
  enum class Way { to_host, to_device };

  Copy(Way way, std::size_t bytes) : way(way), bytes(bytes) {}
  OpTraits traits() const override { return {.name = way == Way::to_host ? "Offload" : "Fetch"}; }

  Way way;
  std::size_t bytes;
};

}  // namespace learner::ops
