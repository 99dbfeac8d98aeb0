// These also run on several ranks, where the communication stream has work.

#include "backend/cpu/cpu_device.hpp"
#include "engine/weights.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

TEST_CASE("a whole run gives the CPU's bits under many stream orders", "[runtime][ranks]") {
  const Scratch scratch;
  const SolverSpec solver = write_job(scratch, true, GENERATE("iter_size: 1", "iter_size: 2"));
  const std::vector<float> expected = train_steps(
      *cpu::make_device(world(), world().core_share(), {.always_overlaps = true}), solver, 7);
  REQUIRE(std::ranges::all_of(expected, [](float value) { return std::isfinite(value); }));
  for (unsigned seed = 0; seed < 20; ++seed) {
    TestDevice device(world(), seed * 16 + world().rank());
    CHECK(hash_of(train_steps(device, solver, 7)) == hash_of(expected));
  }
}

TEST_CASE("all ranks hold the same bits after every step", "[runtime][ranks]") {
  const Scratch scratch;
  const auto device = cpu::make_device(world(), world().core_share());
  Solver solver(world(), *device, write_job(scratch, true, "random_seed: -1 clip_gradients: 5"),
                {});
  std::set<std::uint64_t> seen;
  for (int step = 0; step < 12; ++step) {
    solver.step();
    const std::uint64_t own = hash_of(state_values(solver.replica()));
    CHECK(world().gather(own) == std::vector(world().size(), own));
    CHECK(seen.insert(own).second);
  }
}

// Drops the waits of one stream.
class CarelessDevice : public TestDevice {
 public:
  CarelessDevice(unsigned seed, StreamId stream) : TestDevice(world(), seed), stream_(stream) {}

  void wait(StreamId stream, const Event& event) override {
    if (stream != stream_) TestDevice::wait(stream, event);
  }

 private:
  StreamId stream_;
};

TEST_CASE("the test device exposes a missing wait", "[runtime]") {
  const Scratch scratch;
  const SolverSpec solver = write_job(scratch, false, "iter_size: 4 test_interval: 0");
  TestDevice careful(world(), 0);
  const std::uint64_t expected = hash_of(train_steps(careful, solver, 3));
  int wrong = 0;
  for (unsigned seed = 0; seed < 10; ++seed) {
    CarelessDevice device(seed, StreamId::upload);
    if (hash_of(train_steps(device, solver, 3)) != expected) ++wrong;
  }
  CHECK(wrong > 0);
}

TEST_CASE("a stop during a test pass ends the run before its next step", "[runtime][ranks]") {
  const Scratch scratch;
  TestDevice device(world(), world().rank());
  const auto take_requests = [] { return SignalRequests{.stop = world().is_root()}; };
  const SolverOptions options{.take_requests = take_requests};
  Solver solver(world(), device, write_job(scratch, false), options);
  solve(solver, options);
  CHECK(std::filesystem::exists(scratch / "solver_iter_0.solverstate") == world().is_root());
}

TEST_CASE("a stop that one rank asks for stops all at the same step", "[runtime][ranks]") {
  const Scratch scratch;
  TestDevice device(world(), world().rank());
  int launched = 0;
  const auto take_requests = [&] {
    const bool asks = ++launched == 2 && world().rank() == world().size() - 1;
    return SignalRequests{.stop = asks};
  };
  const SolverOptions options{.take_requests = take_requests};
  Solver solver(world(), device, write_job(scratch, false, "test_interval: 0"), options);
  solve(solver, options);

  CHECK(std::filesystem::exists(scratch / "solver_iter_3.solverstate") == world().is_root());
}

}  // namespace
}  // namespace learner::testing
