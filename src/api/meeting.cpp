#include "api/meeting.hpp"

#include <algorithm>
#include <array>

namespace learner::api {
namespace {

const char* describe(Call call) {
  constexpr std::array kTexts{"has ended",          "makes a solver", "calls step",   "calls solve",
                              "calls apply_update", "calls snapshot", "calls restore"};
  return kTexts.at(static_cast<std::size_t>(call));
}

}  // namespace

void meet(distributed::World& world, Call call, int solver,
          const std::function<void(int solver)>& join_snapshot) {
  while (true) {
    const std::vector<Call> calls = world.gather(call);
    const auto asker = std::ranges::find(calls, Call::snapshot);
    const auto other = std::ranges::find_if(calls, [&](Call each) { return each != calls[0]; });
    if (asker == calls.end() && other != calls.end()) {
      fail("rank 0 {}, but rank {} {}; all ranks must make the same calls to their solvers",
           describe(calls[0]), other - calls.begin(), describe(*other));
    }
    if (asker == calls.end() && call == Call::end) return;
    const std::vector<int> solvers = world.gather(solver);
    if (asker == calls.end()) {
      if (std::ranges::count(solvers, solver) == world.size()) return;
      fail("the ranks call different solvers; all ranks must make the same calls to their solvers");
    }
    const int asked = solvers[asker - calls.begin()];
    if (call == Call::snapshot && solver == asked) return;
    join_snapshot(asked);
  }
}

}  // namespace learner::api
