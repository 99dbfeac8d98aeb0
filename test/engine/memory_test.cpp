#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/random_net.hpp"
#include "support/test_device.hpp"
#include "train/testing.hpp"

namespace learner::testing {
namespace {

constexpr int kBatch = 48;
constexpr MemoryOptions kNoAccumulation{.accumulates = false};

struct Outcome {
  std::vector<float> state;
  std::size_t bytes;
  int micro_batches;
  bool checkpoints, offloads;
};

// A job on the test device, which refuses to allocate more than its capacity.
struct Trial {
  Outcome run(std::size_t capacity, const MemoryOptions& memory = {}) const {
    TestDevice device(world(), seed, precision, capacity);
    SolverOptions all = options;
    all.memory = memory;
    Solver solver(world(), device, spec, all);
    solver.add<Tests>();
    solver.step();
    solver.step();
    const Model& model = solver.replica().model;
    const Program& program = model.nets.front().program;
    return {state_values(solver.replica()), model.memory_use().device_bytes(),
            program.micro_batches, recomputed_share(program, device.target().speeds) > 0,
            program.host_bytes > 0};
  }

  // What the rank that needs the most needs at the least.
  std::size_t least_bytes(MemoryOptions memory) const {
    memory.limit = 1;
    ModelSpec model_spec{{train_net(spec)},
                         source_opener(),
                         TestDevice(world(), 0, precision).target(),
                         {Training{{}, options.parallel.value(), spec.param.iter_size()}},
                         {memory}};
    set_batch_size(model_spec.specs.front(), kBatch);
    for (NetSpec& net : test_nets(spec)) model_spec.specs.push_back(std::move(net));
    return std::ranges::max(
        world().gather(Model(Model::Trial{}, model_spec).memory_use().device_bytes()));
  }

  SolverSpec spec;
  unsigned seed = 0;
  Precision precision = Precision::fp32;
  SolverOptions options{.batch_size = kBatch,
                        .parallel = on_pretend_hosts(2, {.shares_statistics = true})};
};

SolverSpec job_with(const Scratch& scratch, const std::string& net, unsigned seed = 0) {
  SolverSpec spec = write_job(scratch, false,
                              fmt::format("iter_size: {} weight_decay: 0 clip_gradients: {}",
                                          1 + seed % 2, seed % 3 == 0 ? 0.1 : -1));
  scratch.write("net.prototxt", net);
  return spec;
}

// Without its BatchNorm layers, any random net can run in micro-batches.
std::string without_batch_norm(std::string net) {
  const std::string type = "'BatchNorm'";
  for (std::size_t at = 0; (at = net.find(type, at)) != std::string::npos;)
    net.replace(at, type.size(), "'TanH'");
  return net;
}

TEST_CASE("checkpointing and offloading are bit-identical, on random nets and limits",
          "[engine][ranks]") {
  int recomputing = 0;
  int offloading = 0;
  const unsigned nets = world().size() == 1 ? 40 : 12;
  for (unsigned seed = 0; seed < nets; ++seed) {
    const Scratch scratch;
    const std::string net = random_net(seed);
    const Trial random{job_with(scratch, net, seed), seed,
                       seed % 3 == 2 ? Precision::bf16 : Precision::fp32};
    const Outcome roomy = random.run(TestDevice::kUsualCapacity);
    const std::size_t least = random.least_bytes(kNoAccumulation);
    const std::size_t most = std::ranges::max(world().gather(roomy.bytes));
    for (const std::size_t capacity : {least, least + Random(seed).below(0, most - least + 1)}) {
      CAPTURE(seed, net, capacity, least, most);
      const Outcome tight = random.run(capacity, kNoAccumulation);
      CHECK(hash_of(tight.state) == hash_of(roomy.state));
      recomputing += tight.checkpoints ? 1 : 0;
      offloading += tight.offloads ? 1 : 0;
    }
  }
  CHECK(recomputing >= static_cast<int>(nets));
  CHECK(offloading >= static_cast<int>(nets / 2));
}

TEST_CASE("micro-batches match the whole batch, on random nets and limits", "[engine][ranks]") {
  const unsigned seed = GENERATE(range(100U, 115U));
  const Scratch scratch;
  const std::string net = without_batch_norm(random_net(seed));
  const Trial trial{job_with(scratch, net, seed), seed};

  const Outcome whole = trial.run(TestDevice::kUsualCapacity);
  const std::size_t least = trial.least_bytes({});
  const std::size_t capacity =
      world().from_root(least + Random(seed).below(0, (whole.bytes - least) * 3 / 4));
  CAPTURE(seed, net, capacity);
  const Outcome accumulated = trial.run(capacity);
  CHECK(accumulated.micro_batches > 1);
  // The optimizer state holds only gradients, so no large weight hides a wrong one.
  const auto history = [](const Outcome& outcome) {
    return std::vector(outcome.state.begin() + std::ssize(outcome.state) / 2, outcome.state.end());
  };
  CHECK(relative_distance(accumulated.state, whole.state) < 1e-4);
  CHECK(relative_distance(history(accumulated), history(whole)) < 1e-4);
}

TEST_CASE("ranks with more memory take the plan of the rank with the least", "[engine][ranks]") {
  const Scratch scratch;
  const Trial trial{write_job(scratch, false)};
  const std::size_t tight = world().from_root(trial.run(TestDevice::kUsualCapacity).bytes) * 2 / 3;
  const Outcome equal = trial.run(tight);
  const Outcome unequal =
      trial.run(world().rank() + 1 == world().size() ? tight : TestDevice::kUsualCapacity);
  CHECK(equal.micro_batches > 1);
  CHECK(unequal.micro_batches == equal.micro_batches);
  CHECK(hash_of(unequal.state) == hash_of(equal.state));
}

TEST_CASE("checkpointing is used if micro-batches would need more than they save", "[engine]") {
  const Scratch scratch;
  Trial trial{write_job(scratch, false)};
  trial.options.batch_size = 6;
  const Outcome tight = trial.run(trial.run(TestDevice::kUsualCapacity).bytes - 20'000);
  CHECK(tight.micro_batches == 1);
  CHECK(tight.checkpoints);
}

TEST_CASE("a resumed run keeps its micro-batches, and so its bits, when more memory is free",
          "[engine]") {
  const Scratch scratch;
  const SolverSpec spec = write_job(
      scratch, false,
      fmt::format("max_iter: 4 snapshot: 2 snapshot_prefix: '{}'", (scratch / "run").string()));
  const auto solve = [&](std::size_t capacity, const Resume& resume) {
    TestDevice device(world(), 0, capacity);
    const SolverOptions options{.resume = resume, .batch_size = kBatch};
    Solver solver(world(), device, spec, options);
    testing::solve(solver, options);
    return std::pair(state_values(solver.replica()),
                     solver.replica().model.memory_use().device_bytes());
  };
  const auto whole = solve(TestDevice::kUsualCapacity, {});
  const auto accumulated = solve(whole.second * 2 / 3, {});
  const auto resumed =
      solve(TestDevice::kUsualCapacity, {Resume::From::file, scratch / "run_iter_2.solverstate"});
  REQUIRE(accumulated.first != whole.first);
  CHECK(resumed.first == accumulated.first);
}

TEST_CASE("a recurrent net keeps its bits and its state when it recomputes", "[engine]") {
  const Scratch scratch;
  const Trial trial{
      job_with(scratch,
               "layer { type: 'DummyData' top: ['x', 'goes_on', 'want'] dummy_data_param { "
               "shape { dim: [48, 8, 16] } shape { dim: [48, 8] } shape { dim: [48, 8, 16] } "
               "data_filler { type: 'gaussian' } data_filler { value: 1 } data_filler { type: "
               "'gaussian' } } }"
               "layer { name: 'lstm' type: 'LSTM' bottom: ['x', 'goes_on'] top: 'h' "
               "recurrent_param { num_output: 16 weight_filler { type: 'xavier' } } }"
               "layer { type: 'EuclideanLoss' bottom: ['h', 'want'] top: 'loss' }")};
  const Outcome tight = trial.run(trial.least_bytes({}));
  CHECK(tight.checkpoints);
  CHECK(tight.state == trial.run(TestDevice::kUsualCapacity).state);
}

}  // namespace
}  // namespace learner::testing
