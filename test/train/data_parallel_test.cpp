// These also run on several ranks, which pretend to be on several hosts.

#include "backend/cpu/cpu_device.hpp"
#include "compiler/ops/collectives.hpp"
#include "engine/replica.hpp"
#include "monitor/plan_text.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

// Runs collectives whole, as NCCL does, in the plainest way.
class DeviceWithCollectives : public TestDevice {
 public:
  using TestDevice::TestDevice;

  Target target() const override {
    Target target = TestDevice::target();
    target.has_collectives = true;
    return target;
  }

 protected:
  Work work_for(const Op& op, const Arguments& arguments) override {
    const auto* collective = dynamic_cast<const ops::Collective*>(&op);
    if (collective == nullptr) return TestDevice::work_for(op, arguments);
    return [collective, values = arguments.out(0)] { run(*collective, values); };
  }

 private:
  static void run(const ops::Collective& collective, float* values) {
    const Index count = collective.count;
    // Only connect_ranks sends so many, and it reads no result.
    if (count >= 1 << 20) return;
    std::vector<float> all(count * world().size());
    Routes routes;
    for (int peer = 0; peer < world().size(); ++peer) {
      routes.sends.push_back({peer, 0, count * sizeof(float)});
      routes.receives.push_back({peer, peer * count * sizeof(float), count * sizeof(float)});
    }
    world()
        .host_communicator(World::Channel::background)
        .transfer(routes, reinterpret_cast<std::byte*>(values),
                  reinterpret_cast<std::byte*>(all.data()));
    std::fill_n(values, count, 0);
    for (Index i = 0; i < std::ssize(all); ++i) {
      const bool is_own_part = i % count * world().size() / count == i / count;
      if (collective.kind == ops::Collective::Kind::all_reduce || is_own_part)
        values[i % count] += all[i];
    }
  }
};

constexpr int kGlobalBatch = 6;
constexpr int kSteps = 5;

std::vector<float> train_alone(const Scratch& scratch, const std::string& settings) {
  World alone(World::Alone{}, world());
  const auto device = cpu::make_device(alone, 1);
  Solver solver(alone, *device, write_job(scratch, true, settings), {.batch_size = kGlobalBatch});
  for (int i = 0; i < kSteps; ++i) solver.step();
  return state_values(solver.replica());
}

TEST_CASE("with shared statistics, every kind of exchange matches one rank", "[train][ranks]") {
  const Scratch scratch;
  const std::string settings =
      GENERATE("", "iter_size: 2", "local_lr_auto: true local_gw_ratio: 1");
  const FactorUse factors = GENERATE(FactorUse::always, FactorUse::never);
  const std::vector<float> expected = train_alone(scratch, settings);
  const SolverOptions options{
      .batch_size = kGlobalBatch / world().size(),
      .parallel = on_pretend_hosts(2, {.shares_statistics = true, .factors = factors})};
  const auto check_on = [&](Device&& device) {
    CAPTURE(settings, factors, device.description());
    const std::vector<float> values =
        train_steps(device, write_job(scratch, true, settings), kSteps, options, 2);
    CHECK(relative_distance(values, expected) < 1e-5);
    CHECK(world().gather(hash_of(values)) == std::vector(world().size(), hash_of(values)));
  };
  check_on(std::move(*cpu::make_device(world(), 1)));
  for (unsigned seed = 0; seed < 3; ++seed)
    check_on(TestDevice(world(), seed * 8 + world().rank()));
  check_on(DeviceWithCollectives(world(), world().rank()));
}

TEST_CASE("bf16 between hosts stays near one rank, with the same bits on all", "[train][ranks]") {
  const Scratch scratch;
  const ExchangeOptions exchange{.compresses = true,
                                 .shares_statistics = true,
                                 .factors = GENERATE(FactorUse::always, FactorUse::never)};
  TestDevice device(world(), world().rank());
  const std::vector<float> values = train_steps(
      device, write_job(scratch, true, "base_lr: 0.001"), kSteps,
      {.batch_size = kGlobalBatch / world().size(), .parallel = on_pretend_hosts(2, exchange)});
  const double distance = relative_distance(values, train_alone(scratch, "base_lr: 0.001"));
  CHECK(distance < 1e-3);
  CHECK((world().size() == 1 || distance > 1e-6));
  CHECK(world().gather(hash_of(values)) == std::vector(world().size(), hash_of(values)));
}

TEST_CASE("ranks with other kernels do not exchange factors", "[train][ranks]") {
  const auto factors_with = [](int threads) {
    return agree_on_exchange(world(), *cpu::make_device(world(), threads), {}).factors;
  };
  CHECK(factors_with(world().is_root() ? 2 : 1) ==
        (world().size() > 1 ? FactorUse::never : FactorUse::priced));
  CHECK(factors_with(1) == FactorUse::priced);
}

// The last rank's update is one bit off.
class DriftingDevice : public TestDevice {
 public:
  DriftingDevice() : TestDevice(world(), 0) {}

 protected:
  Work work_for(const Op& op, const Arguments& arguments) override {
    const bool drifts = op.traits().name == "SgdUpdate" && world().rank() == world().size() - 1;
    return [work = TestDevice::work_for(op, arguments), drifts, weight = arguments.out(0)] {
      work();
      if (drifts) *weight = std::nextafter(*weight, 1.0F);
    };
  }
};

TEST_CASE("weights that have drifted apart end the run, after its snapshot", "[ranks]") {
  if (world().size() == 1) return;
  const Scratch scratch;
  DriftingDevice device;
  CHECK_THROWS_WITH(
      train_steps(device, write_job(scratch, false, "snapshot: 1"), 1),
      Catch::Contains(fmt::format("(rank {}). The snapshot holds", world().size() - 1)));
  CHECK(std::filesystem::exists(scratch / "solver_iter_1.solverstate") == world().is_root());
}

}  // namespace
}  // namespace learner::testing
