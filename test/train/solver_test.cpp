#include <catch2/catch.hpp>

#include "cpu/cpu_device.hpp"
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
  }));
  const Scratch scratch;
  const SolverSpec solver =
      read_solver(scratch.write("s", "net: 'n' base_lr: 8 max_iter: 4 " + settings));
  RateSchedule schedule(solver);
  for (int i = 0; i < 4; ++i) CHECK(schedule.next(i) == Approx(rates[i]));
}

TEST_CASE("passes of a small batch match one large batch, crops and dropout included", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto whole = train(device, write_job(scratch, false), 5, {.batch_size = 6});
  const auto sliced =
      train(device, write_job(scratch, false, "iter_size: 3"), 5, {.batch_size = 2});
  CHECK(relative_distance(sliced, whole) < 1e-5);
  CHECK(relative_distance(train(device, write_job(scratch, false, "random_seed: 6"), 5), whole) >
        0.1);
}

TEST_CASE("running sums take in every pass of a step", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto in_steps = train(device, write_job(scratch, true, "base_lr: 0"), 6);
  const auto in_passes = train(device, write_job(scratch, true, "base_lr: 0 iter_size: 3"), 2);
  CHECK(relative_distance(in_passes, in_steps) < 1e-6);
  CHECK(relative_distance(train(device, write_job(scratch, true, "base_lr: 0"), 5), in_steps) >
        1e-2);
}

TEST_CASE("a resumed run ends with the bits of an undisturbed one", "[train]") {
  const Scratch scratch;
  const auto device = cpu::make_device(world(), 2);
  const SolverSpec solver = write_job(scratch, true, "random_seed: -1 snapshot: 4");
  const auto undisturbed = train(*device, solver, 7);
  CHECK(train(*device, solver, 3, {.snapshot = scratch / "solver_iter_4.solverstate"}) ==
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
    Session session(world(), *device, model, 0);
    for (ParameterId id = 0; id < model.table.parameters.size(); ++id) session.state.fill(id, 0);
    NetRunner(session, model.nets.front(), 0, 1).launch_step(0.1F);
    return state_values(session);
  };
  const auto on_three = state_with(3);
  CHECK(state_with(1) == on_three);
}

TEST_CASE("a step that is not finite changes nothing and ends the run", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  Solver solver(world(), device, write_job(scratch, true, "base_lr: 1e30 display: 1"), {});
  solver.step();
  const auto before = state_values(solver.session());
  CHECK_THROWS_WITH(solver.step(), Catch::StartsWith("training diverged in step 1"));
  CHECK(state_values(solver.session()) == before);
}

TEST_CASE("clipping bounds the first step, and L1 decay pulls by the sign", "[train]") {
  const Scratch scratch;
  TestDevice device(world(), 0);
  const auto history_after = [&](const std::string& settings) {
    const auto values = train(device, write_job(scratch, false, "base_lr: 1 " + settings), 1);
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
