// The library, through its public headers.

#include <omp.h>

#include <cfenv>
#include <cfloat>
#include <cmath>
#include <csignal>
#include <numeric>
#include <thread>

#include "backend/cpu/cpu_device.hpp"
#include "learner/learner.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

using learner::Net;
using learner::Solver;

constexpr const char* kHeadAndLoss = R"(
  layer { name: "conv" type: "Convolution" bottom: "x" top: "h"
    convolution_param { num_output: 4 kernel_size: 2 weight_filler { type: "xavier" } } }
  layer { name: "squash" type: "TanH" bottom: "h" top: "h" }
  layer { name: "drop" type: "Dropout" bottom: "h" top: "h" }
  layer { name: "pool" type: "Pooling" bottom: "h" top: "p" pooling_param { pool: AVE global_pooling: true } }
  layer { name: "fc" type: "InnerProduct" bottom: "p" top: "s"
    inner_product_param { num_output: 5 weight_filler { type: "xavier" } } }
  layer { name: "loss" type: "SoftmaxWithLoss" bottom: "s" bottom: "label" top: "loss" })";

Context cpu_context() { return Context({.device = "cpu", .threads = 2, .quiet = true}); }

Array random_array(const Shape& shape) {
  Array array{shape, std::vector<float>(element_count(shape))};
  for (std::size_t i = 0; i < array.values.size(); ++i) array.values[i] = Random(3).normal(i);
  return array;
}

Path write_net_with_inputs(const Scratch& scratch) {
  return scratch.write("net.prototxt", std::string(R"(
    layer { name: "in" type: "Input" top: ["x", "label"]
      input_param { shape { dim: [2, 3, 4, 4] } shape { dim: 2 } } })") +
                                           kHeadAndLoss);
}

Net small_net(const Scratch& scratch, const Context& context = cpu_context()) {
  Net net(context, write_net_with_inputs(scratch));
  net.set_input("x", random_array({2, 3, 4, 4}));
  net.set_input("label", {{2}, {1, 4}});
  return net;
}

TEST_CASE("any blob of a pass can be read, at any shape of the inputs", "[api]") {
  const Scratch scratch;
  Net net = small_net(scratch);
  CHECK(net.blob_names() == std::vector<std::string>{"x", "label", "h", "p", "s", "loss"});
  for (const Index side : {4, 7, 4}) {
    net.set_input("x", random_array({2, 3, side, side}));
    CHECK(net.shape("h") == Shape{2, 4, side - 1, side - 1});
    const double loss = net.forward();
    CHECK(net.blob("loss").values == std::vector{static_cast<float>(loss)});
    const Array hidden = net.blob("h");
    REQUIRE(hidden.shape == net.shape("h"));
    const Index plane = (side - 1) * (side - 1);
    const float sum = std::accumulate(hidden.values.begin(), hidden.values.begin() + plane, 0.0F);
    CHECK(net.blob("p").values.front() == Approx(sum / plane).margin(1e-6));
  }
}

TEST_CASE("two ranges of layers give what the whole net does", "[api]") {
  const Scratch scratch;
  Net net = small_net(scratch);
  const double loss = net.forward();
  const Array pooled = net.blob("p");
  CHECK(net.forward({.last = "conv"}) == 0);
  CHECK_THROWS_WITH(net.blob("p"), Catch::Contains("not computed by the layers"));
  CHECK(net.forward({.first = "squash"}) == Approx(loss));
  net.set_input("p", {pooled.shape, std::vector<float>(pooled.values.size())});
  CHECK(net.forward({.first = "fc"}) == Approx(std::log(5)));
}

void check_gradients(Net& net) {
  const Array seed = random_array({2, 5});
  const auto objective = [&] {
    const double loss = net.forward();
    const Array scores = net.blob("s");
    return std::inner_product(seed.values.begin(), seed.values.end(), scores.values.begin(), loss);
  };
  objective();
  net.set_gradient("s", seed.values);
  net.backward();
  const Array of_input = net.gradient("x");
  const Array of_weights = net.parameter_gradient("conv", 0);
  const auto difference = [&](Array array, std::size_t i, const auto& set) {
    constexpr float kStep = 0.01F;
    const Array original = array;
    array.values[i] += kStep;
    set(array);
    const double above = objective();
    array.values[i] -= 2 * kStep;
    set(array);
    const double below = objective();
    set(original);
    return (above - below) / (2 * kStep);
  };
  for (const std::size_t i : {0, 5, 22, 47}) {
    CHECK(of_input.values[i] ==
          Approx(difference(random_array(of_input.shape), i, [&](const Array& x) {
            net.set_input("x", x);
          })).margin(2e-4));
    CHECK(of_weights.values[i] ==
          Approx(difference(net.parameter("conv", 0), i, [&](const Array& w) {
            net.set_parameter("conv", 0, w.values);
          })).margin(2e-4));
  }
}

TEST_CASE("backward gives the gradients of blobs and parameters", "[api]") {
  const Scratch scratch;
  Net net = small_net(scratch);
  check_gradients(net);
}

TEST_CASE("on a GPU, backward gives those gradients", "[gpu]") {
  if (!has_gpu()) return;
  const Scratch scratch;
  Net net = small_net(
      scratch, Context({.device = "cuda", .precision = "fp32", .check_gpu = false, .quiet = true}));
  check_gradients(net);
}

TEST_CASE("a blob that is read late is of the same records and the same dropout", "[api]") {
  const Scratch scratch;
  write_database(scratch / "db", 9, {3, 4, 4});
  const Path file = scratch.write("net.prototxt", std::string(R"(
    layer { type: "Data" top: ["x", "label"] transform_param { scale: 0.01 } data_param { source: "db" batch_size: 2 } })") +
                                                      kHeadAndLoss);
  Net early(cpu_context(), file, {.phase = NetOptions::Phase::train});
  Net late(cpu_context(), file, {.phase = NetOptions::Phase::train});
  for (int pass = 0; pass < 4; ++pass) {
    CHECK(early.forward() == Approx(late.forward()));
    early.blob("h");
  }
  CHECK(late.blob("label").values == std::vector<float>{1, 2});
  CHECK(late.blob("h").values == early.blob("h").values);
}

TEST_CASE("a mistake throws, and the net goes on", "[api]") {
  const Scratch scratch;
  Net net = small_net(scratch);
  CHECK_THROWS_WITH(net.blob("s"), Catch::Contains("call `forward` first"));
  const double loss = net.forward();
  CHECK_THROWS_WITH(net.blob("los"), Catch::Contains("did you mean \"loss\""));
  CHECK_THROWS_WITH(net.gradient("s"), Catch::Contains("call `backward`"));
  CHECK_THROWS_WITH(net.parameter("fc", 2), Catch::Contains("has 2 parameters"));
  CHECK_THROWS_WITH(net.set_input("x", {{2, 3}, {1}}), Catch::Contains("there are 1 values"));
  CHECK_THROWS_WITH(net.forward({"fc", "conv"}), Catch::Contains("comes before"));
  net.save_weights(scratch / "saved.caffemodel");
  net.load_weights(scratch / "saved.caffemodel");
  net.reshape("x", {2, 5, 4, 4});
  CHECK_THROWS_WITH(net.forward(), Catch::Contains("layer \"conv\": the shapes of its weights"));
  net.set_input("x", random_array({2, 3, 4, 4}));
  net.set_input("label", {{2}, {1, 5}});
  CHECK_THROWS_WITH(net.forward(), Catch::Contains("the label 5"));
  net.set_input("label", {{2}, {1, 4}});
  CHECK(net.forward() == loss);
}

TEST_CASE("layer by layer, a net gives what its whole passes do", "[api]") {
  const Scratch scratch;
  write_database(scratch / "db", 9, {1, 1, 2});
  const Path file = scratch.write("net.prototxt", R"(
    layer { name: "a" type: "Data" top: ["x", "a"] transform_param { scale: 0.01 } data_param { source: "db" batch_size: 1 } }
    layer { name: "b" type: "Data" top: ["z", "b"] data_param { source: "db" batch_size: 1 } }
    layer { name: "quiet" type: "Silence" bottom: "z" }
    layer { name: "in" type: "Input" top: "goes_on" input_param { shape { dim: [1, 1] } } }
    layer { name: "lstm" type: "LSTM" bottom: ["x", "goes_on"] top: "h"
      recurrent_param { num_output: 8 weight_filler { type: "uniform" min: -1 } } }
    layer { name: "drop" type: "Dropout" bottom: "h" top: "dropped" }
    layer { name: "skip" type: "Eltwise" bottom: ["h", "dropped"] top: "y" }
    layer { name: "apart" type: "EuclideanLoss" bottom: ["a", "b"] })");
  Net whole(cpu_context(), file, {.phase = NetOptions::Phase::train});
  Net parts(cpu_context(), file, {.phase = NetOptions::Phase::train});
  for (Net* net : {&whole, &parts}) net->set_input("goes_on", {{1, 1}, {1}});
  for (int pass = 0; pass < 3; ++pass) {
    whole.forward();
    for (const std::string& layer : parts.layer_names()) {
      CHECK(parts.forward({layer, layer}) == 0);
      if (layer == "skip") CHECK(parts.blob("y").values == whole.blob("y").values);
    }
  }
}

TEST_CASE("an input that is set counts behind a layer that works on it in place", "[api]") {
  const Scratch scratch;
  Net net(cpu_context(), scratch.write("net.prototxt", R"(
    layer { type: "Input" top: "x" input_param { shape { dim: 1 } } }
    layer { type: "Power" bottom: "x" top: "x" power_param { scale: 2 } }
    layer { name: "last" type: "Power" bottom: "x" top: "y" loss_weight: 3 })"));
  net.set_input("x", {{1}, {1}});
  CHECK(net.forward() == 6);
  CHECK(net.forward({.first = "last"}) == 6);
  net.set_input("x", {{1}, {5}});
  CHECK(net.forward({.first = "last"}) == 15);
  net.backward();
  CHECK(net.gradient("y").values == std::vector<float>{3});
}

TEST_CASE("a pass can be read after its parameters are set", "[api]") {
  const Scratch scratch;
  Net net = small_net(scratch);
  Net untouched = small_net(scratch);
  for (Net* each : {&net, &untouched}) {
    each->forward();
    each->backward();
  }
  const std::vector<float> zeros(net.parameter("fc", 0).values.size());
  net.set_parameter("fc", 0, zeros);
  CHECK(net.blob("s").values == untouched.blob("s").values);
  CHECK(net.parameter_gradient("conv", 0).values == untouched.parameter_gradient("conv", 0).values);
  CHECK(net.parameter("fc", 0).values == zeros);
  CHECK(net.forward({.first = "fc"}) == Approx(std::log(5)));
}

TEST_CASE("a pass can be read after a solver has changed the parameters", "[api]") {
  const Scratch scratch;
  write_job(scratch, false);
  const std::string overrides = "snapshot_after_train: false random_seed: 1";
  Solver solver(cpu_context(), scratch / "solver.prototxt", {.overrides = overrides});
  const Solver idle(cpu_context(), scratch / "solver.prototxt",
                    {.overrides = overrides + fmt::format(" snapshot_prefix: '{}'",
                                                          (scratch / "idle").string())});
  solver.net().forward();
  idle.net().forward();
  solver.step(2);
  REQUIRE(solver.net().parameter("a", 0).values != idle.net().parameter("a", 0).values);
  for (const std::string& blob : idle.net().blob_names())
    CHECK(solver.net().blob(blob).values == idle.net().blob(blob).values);
}

TEST_CASE("a snapshot has the parameters that were set after the last step", "[api]") {
  const Scratch scratch;
  write_job(scratch, false);
  Solver solver(cpu_context(), scratch / "solver.prototxt", {.overrides = "snapshot: 2"});
  solver.step(2);
  const std::vector<float> sevens(solver.net().parameter("a", 0).values.size(), 7);
  solver.net().set_parameter("a", 0, sevens);
  solver.snapshot();
  const Solver resumed(
      cpu_context(), scratch / "solver.prototxt",
      {.snapshot = scratch / "solver_iter_2.solverstate",
       .overrides = fmt::format("snapshot_prefix: '{}'", (scratch / "again").string())});
  CHECK(resumed.net().parameter("a", 0).values == sevens);
}

TEST_CASE("saved weights load again", "[api]") {
  const Scratch scratch;
  const Path file = scratch / GENERATE("saved.caffemodel", "saved.h5");
  Net net = small_net(scratch);
  net.set_parameter("fc", 1, {1, 2, 3, 4, 5});
  net.save_weights(file);
  Net other = small_net(scratch);
  other.load_weights(file);
  CHECK(other.forward() == net.forward());
  CHECK(Net(cpu_context(), scratch / "net.prototxt", {.weights = {file}})
            .parameter("fc", 1)
            .values[4] == 5);
}

TEST_CASE("the library's solver takes the steps of the program's, whatever its net is used for",
          "[api]") {
  const Scratch scratch;
  const SolverSpec spec = write_job(scratch, true);
  const std::vector<float> expected = train_steps(*cpu::make_device(world(), 2), spec, 5);
  Solver solver(cpu_context(), scratch / "solver.prototxt");
  solver.step(2);
  solver.net().forward();
  solver.snapshot();
  Solver resumed = [&] {
    solver.step(3);
    const std::vector<float> weights = solver.net().parameter("a", 0).values;
    CHECK(std::ranges::equal(weights, std::span(expected).first(weights.size())));
    return Solver(
        cpu_context(), scratch / "solver.prototxt",
        {.snapshot = scratch / "solver_iter_2.solverstate",
         .overrides = fmt::format("snapshot_prefix: '{}'", (scratch / "again").string())});
  }();
  resumed.step(3);
  CHECK(resumed.iteration() == 5);
  CHECK(resumed.net().parameter("wide", 0).values == solver.net().parameter("wide", 0).values);
}

TEST_CASE("a call leaves the program's threads, arithmetic and signals as they were", "[api]") {
  // The tests' own thread flushes denormals, as `learner` does.
  std::thread([] {
    const auto keeps_denormals = [] {
      int keeping = 0;
#pragma omp parallel reduction(+ : keeping)
      {
        const volatile float least = FLT_MIN;
        keeping += least / 2 > 0 ? 1 : 0;
      }
      return keeping;
    };
    std::fesetenv(FE_DFL_ENV);
    omp_set_num_threads(3);
    const int before = keeps_denormals();
    const Scratch scratch;
    write_job(scratch, false);
    Solver(cpu_context(), scratch / "solver.prototxt").solve();
    CHECK(before > 0);
    CHECK(keeps_denormals() == before);
    CHECK(omp_get_max_threads() == 3);
    for (const int number : {SIGHUP, SIGUSR1, SIGPIPE}) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      CHECK((action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN));
    }
  }).join();
}

}  // namespace
}  // namespace learner::testing
