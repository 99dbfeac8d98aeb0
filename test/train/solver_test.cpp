#include "backend/cpu/cpu_device.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"

namespace learner::testing {
namespace {

TEST_CASE("each lr_policy follows its formula", "[train]") {
  const auto [settings, rates] = GENERATE(table<std::string, std::vector<float>>({
      {"lr_policy: 'fixed'", {8, 8, 8, 8}},
      {"lr_policy: 'step' gamma: 0.5 stepsize: 2", {8, 8, 4, 4}},
      {"lr_policy: 'multistep' gamma: 0.5 stepvalue: [1, 1]", {8, 4, 2, 2}},
      {"lr_policy: 'exp' gamma: 0.5", {8, 4, 2, 1}},
      {"lr_policy: 'inv' gamma: 1 power: 2", {8, 2, 0.888889F, 0.5}},
      {"lr_policy: 'poly' power: 2", {8, 4.5, 2, 0.5}},
      {"lr_policy: 'sigmoid' gamma: -1.0986123 stepsize: 1", {6, 4, 2, 0.8F}},
      {"lr_policy: 'cosine'", {8, 6.828427F, 4, 1.171573F}},
      {"lr_policy: 'cosine' min_lr: 2 warmup_iter: 2", {2, 4, 8, 5}},
      {"lr_policy: 'poly' power: 1 min_lr: 4", {8, 7, 6, 5}},
      {"lr_policy: 'exp' gamma: 0.5 min_lr: 3", {8, 4, 3, 3}},
      {"lr_policy: 'poly' power: 1 warmup_iter: 3 warmup_start_lr: 2", {2, 4, 6, 2}},
      {"lr_policy: 'poly' power: 1 rampup_interval: 2 rampup_lr: 4", {4, 5, 4, 2}},
  }));
  const Scratch scratch;
  const SolverSpec solver =
      read_solver(scratch.write("s", "net: 'n' base_lr: 8 max_iter: 4 " + settings));
  RateSchedule schedule(solver);
  for (int i = 0; i < 4; ++i) CHECK(schedule.at(i).rate == Approx(rates[i]));
}

TEST_CASE("so does the momentum", "[train]") {
  const auto [settings, momenta] = GENERATE(table<std::string, std::vector<float>>({
      {"rampup_interval: 3", {0.5, 0.5, 0.5, 0.5}},
      {"warmup_iter: 3 warmup_start_lr: 0.25", {0.5, 1, 0.75, 0.5}},
      {"warmup_iter: 3", {0.5, 0.5, 1, 0.5}},
      {"momentum_policy: 'poly' max_momentum: 0.9 momentum_power: 2", {0.5, 0.525F, 0.6F, 0.725F}},
      {"momentum_policy: 'opt' rampup_interval: 2", {1, 0.5625, 0.25, 0.25}},
      {"momentum_policy: 'opt' rampup_interval: 2 max_momentum: 0.75", {0.75, 0.5625, 0.25, 0.25}},
  }));
  const Scratch scratch;
  const SolverSpec solver = read_solver(scratch.write(
      "s", "net: 'n' base_lr: 1 lr_policy: 'fixed' momentum: 0.5 max_iter: 4 " + settings));
  RateSchedule schedule(solver);
  for (int i = 0; i < 4; ++i) {
    const StepSize size = schedule.at(i);
    CHECK(size.momentum * size.history_gain == Approx(momenta[i]));
  }
}

TEST_CASE("LARS and LARC make each blob's first step a fixed share of its norm", "[train]") {
  const auto [settings, share] = GENERATE(table<std::string, double>({
      {"local_lr_auto: true local_gw_ratio: 0.02", 0.01},
      {"larc: true larc_eta: 0.02", 0.001},
      {"larc: true larc_eta: 0.02 larc_policy: 'clip'", 0.002},
  }));
  const Scratch scratch;
  TestDevice device(world(), 0);
  Solver solver(world(), device,
                write_job(scratch, false, "base_lr: 0.5 weight_decay: 0 " + settings), {});
  const State& state = solver.replica().state;
  const std::vector<float> before = state.read(State::Part::weights, 0);
  solver.step();
  CHECK(relative_distance(state.read(State::Part::weights, 0), before) ==
        Approx(share).epsilon(1e-3));
}

TEST_CASE("passes of a small batch match one large batch, crops and dropout included", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto whole = train_steps(device, write_job(scratch, false), 5, {.batch_size = 6});
  const auto accumulated =
      train_steps(device, write_job(scratch, false, "iter_size: 3"), 5, {.batch_size = 2});
  CHECK(relative_distance(accumulated, whole) < 1e-5);
  CHECK(relative_distance(train_steps(device, write_job(scratch, false, "random_seed: 6"), 5),
                          whole) > 0.1);
}

TEST_CASE("running sums take in every pass of a step", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto in_steps = train_steps(device, write_job(scratch, true, "base_lr: 0"), 6);
  const auto in_passes =
      train_steps(device, write_job(scratch, true, "base_lr: 0 iter_size: 3"), 2);
  CHECK(relative_distance(in_passes, in_steps) < 1e-6);
  CHECK(relative_distance(train_steps(device, write_job(scratch, true, "base_lr: 0"), 5),
                          in_steps) > 1e-2);
}

TEST_CASE("a resumed run ends with the bits of an undisturbed one", "[train]") {
  const Scratch scratch;
  const auto device = cpu::make_device(world(), 2);
  const SolverSpec solver =
      write_job(scratch, true,
                std::string("random_seed: -1 snapshot: 4 ") +
                    GENERATE("", "larc: true larc_turbo: true larc_eta: 1 rampup_interval: 6"));
  const auto undisturbed = train_steps(*device, solver, 7);
  CHECK(train_steps(*device, solver, 3,
                    {.resume = {Resume::From::file, scratch / "solver_iter_4.solverstate"}}) ==
        undisturbed);
}

TEST_CASE("the functors give the same bits on any number of threads", "[train]") {
  const NetSpec net = net_from_text(R"(
      layer { type: "DummyData" top: "x" dummy_data_param { shape { dim: [9, 21, 33, 31] } data_filler { type: "gaussian" } } }
      layer { type: "BatchNorm" bottom: "x" top: "x" }
      layer { type: "Scale" bottom: "x" top: "x" scale_param { bias_term: true } }
      layer { type: "LRN" bottom: "x" top: "y" loss_weight: 1 })");
  const auto state_with = [&](int threads) {
    const auto device = cpu::make_device(world(), threads);
    const Model model({net}, {}, device->target(), {.training = Training{}});
    Replica replica(world(), *device, model, 0);
    for (ParameterId id = 0; id < model.table.parameters.size(); ++id) replica.state.fill(id, 0);
    Net(replica).enqueue_step({.rate = 0.1F});
    return state_values(replica);
  };
  const auto on_three = state_with(3);
  CHECK(state_with(1) == on_three);
}

TEST_CASE("a step that is not finite changes nothing and ends the run", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  Solver solver(world(), device, write_job(scratch, true, "base_lr: 1e30 display: 1"), {});
  solver.step();
  const auto before = state_values(solver.replica());
  CHECK_THROWS_WITH(solver.step(), Catch::StartsWith("training diverged in step 1"));
  CHECK(state_values(solver.replica()) == before);
}

TEST_CASE("nor does a finite step that was launched behind it", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const SolverSpec spec = write_job(scratch, false);
  const Model model({train_net(spec)}, source_opener(), device.target(), {.training = Training{}});
  Replica replica(world(), device, model, 0);
  for (ParameterId id = 0; id < model.table.parameters.size(); ++id) replica.state.fill(id, 0);
  const auto before = state_values(replica);
  const std::size_t count = replica.state.read(State::Part::weights, 0).size();
  Net runner(replica);
  replica.state.write(State::Part::weights, 0, std::vector<float>(count, NAN));
  runner.enqueue_step({.rate = 0.1F});
  replica.state.fill(0, 0);
  runner.enqueue_step({.rate = 0.1F});
  CHECK_FALSE(std::isfinite(runner.take_result().loss));
  CHECK(std::isfinite(runner.take_result().loss));
  CHECK(state_values(replica) == before);
}

TEST_CASE("clipping bounds the first step, and L1 decay pulls by the sign", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto history_after = [&](const std::string& settings) {
    const auto values = train_steps(device, write_job(scratch, false, "base_lr: 1 " + settings), 1);
    return std::vector(values.begin() + std::ssize(values) / 2, values.end());
  };
  double norm = 0;
  for (const float value : history_after("weight_decay: 0 clip_gradients: 0.25"))
    norm = std::hypot(norm, value);
  CHECK(norm == Approx(0.25));
  const auto pulls = history_after("weight_decay: 0.5 regularization_type: 'L1' clip_gradients: 0");
  CHECK(std::set(pulls.begin(), pulls.end()) == std::set{-0.5F, 0.0F, 0.5F});
}

}  // namespace
}  // namespace learner::testing
