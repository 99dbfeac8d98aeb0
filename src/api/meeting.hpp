#pragma once

#include <functional>

#include "distributed/comm/world.hpp"

namespace learner::api {

// What a script asks of its solver. A rank that leaves the World sends the first too.
enum class Call : char { end, create, step, solve, apply_update, snapshot, restore };

// Each rank of a script says which call it is about to make, and to which solver. It throws if they
// differ, because their collectives would not match. Scripts often let only rank 0 ask for a
// snapshot, so the others first take part in that, through `join_snapshot`.
void meet(distributed::World& world, Call call, int solver,
          const std::function<void(int solver)>& join_snapshot);

}  // namespace learner::api
