

#include "support/catch.hpp"

#include "cpu/cpu_device.hpp"
#include "cuda/gpu_choice.hpp"
#include "ops/convolution.hpp"
#include "ops/values.hpp"
#include "selftest/all_checks.hpp"
#include "support/fixtures.hpp"
#include "train/weights.hpp"

namespace learner::testing {
namespace {

std::unique_ptr<Device> open_gpu(const cuda::Settings& settings) {
  if (!has_gpu()) return nullptr;
  const auto visible = static_cast<int>(cuda::visible_gpus().gpus.size());
  return cuda::make_device(world(), cuda::choose_gpu("0", visible, world().rank_on_host()),
                           settings);
}

TEST_CASE("on a GPU, every op matches the reference", "[gpu]") {
  const auto gpu = open_gpu({GENERATE(Precision::fp32, Precision::tf32, Precision::bf16)});
  if (!gpu) return;
  for (const selftest::Check& tested : selftest::all_checks()) {
    CAPTURE(gpu->description(), tested.name);
    CHECK(tested.run(world(), *gpu).worst() < selftest::tolerance(gpu->target().precision));
  }
}

// Seeded values, as they lie in a tensor's memory.
std::vector<std::byte> draw_bytes(const Tensor& tensor, const Random& random, bool has_nan) {
  std::vector<std::byte> bytes(tensor.bytes());
  const ops::Out values(Arguments::Operand{bytes.data(), tensor.type});
  // Few enough bits for a bias to be the same in either type.
  for (Index i = 0; i < tensor.count(); ++i)
    ops::store(values + i, static_cast<float>(random.below(i, 256)) / 128 - 1);
  if (has_nan) ops::store(values, NAN);
  return bytes;
}

// Runs one convolution on seeded operands. A CPU takes its bias in fp32.
std::vector<float> convolve(Device& device, const Plan& plan, const Step& step,
                            bool has_nan = false) {
  std::vector<Memory> memory;
  const auto allocate = [&](std::size_t bytes) {
    return memory.emplace_back(device.allocate(bytes, MemoryKind::device)).get();
  };
  Arguments arguments;
  for (const TensorId input : step.node.inputs) {
    Tensor tensor = plan[input];
    if (arguments.inputs.size() == 2 && !device.target().convolves_in_one_type)
      tensor.type = ElementType::f32;
    arguments.inputs.push_back({allocate(tensor.bytes()), tensor.type});
    device.copy(StreamId::compute, arguments.inputs.back().data,
                draw_bytes(tensor, Random(slot(input)), has_nan).data(), tensor.bytes());
  }
  const Tensor& output = plan[step.node.outputs[0]];
  arguments.outputs.push_back({allocate(output.bytes()), output.type});
  arguments.scratch_bytes = device.target().scratch_bytes(*step.node.op);
  arguments.scratch = allocate(arguments.scratch_bytes);
  const Kernel kernel = device.prepare(*step.node.op, arguments, StreamId::compute);
  kernel();
  std::vector<std::byte> bytes(output.bytes());
  device.copy(StreamId::compute, bytes.data(), arguments.outputs[0].data, bytes.size());
  device.synchronize();
  const ops::In values(Arguments::Operand{bytes.data(), output.type});
  std::vector<float> result(output.count());
  for (Index i = 0; i < output.count(); ++i) result[i] = ops::load<float>(values + i);
  return result;
}

// The reference's small shapes get other engines than real ones do, and seldom tensor cores.
TEST_CASE("on a GPU, the convolutions of the shipped models match the CPU's", "[gpu]") {
  const auto gpu = open_gpu({GENERATE(Precision::tf32, Precision::bf16)});
  if (!gpu) return;
  // In bf16 one may round before its bias, and the other only after it.
  const double tolerance = gpu->target().precision == Precision::bf16 ? 6e-3 : 3e-3;
  const auto cpu = cpu::make_device(world(), world().core_share());
  auto recipes = recipes_beyond_classification(gpu->target(), caffe::TRAIN, 2);
  for (const ShippedModel& shipped : shipped_models())
    recipes.emplace(shipped.name, shipped.recipe(gpu->target(), 16));
  for (const auto& [name, recipe] : recipes) {
    INFO(name);
    const Model model(recipe);
    const Plan& plan = model.nets.front().program.last;
    for (const Step* step : distinct_convolutions(plan)) {
      CAPTURE(to_string(step->node.as<ops::Convolution>()->form));
      CHECK(relative_distance(convolve(*gpu, plan, *step), convolve(*cpu, plan, *step)) <
            tolerance);
      if (step->node.as<ops::Convolution>()->form.rectifies)
        CHECK(std::isnan(convolve(*gpu, plan, *step, true).front()));
    }
  }
}

TEST_CASE("on a GPU, a whole run matches the CPU's and repeats bit for bit", "[gpu]") {
  const auto gpu = open_gpu({.precision = Precision::fp32, .deterministic = true});
  if (!gpu) return;
  const Scratch scratch;
  const SolverSpec solver = write_job(scratch, true, "iter_size: 2");
  const std::vector<float> on_gpu = train(*gpu, solver, 5);
  CHECK(relative_distance(on_gpu, train(*cpu::make_device(world(), 1), solver, 5)) < 1e-4);
  CHECK(train(*gpu, solver, 5) == on_gpu);
  const auto without_graphs = open_gpu({Precision::fp32, true, false});
  CHECK(train(*without_graphs, solver, 5) == on_gpu);
  const std::uint64_t hash = hash_of(on_gpu);
  CHECK(world().gather(hash) == std::vector(world().size(), hash));
}

TEST_CASE("on a GPU, recomputing and offloading keep every bit", "[gpu]") {
  const auto gpu =
      open_gpu({GENERATE(Precision::fp32, Precision::bf16), true, GENERATE(true, false)});
  if (!gpu) return;
  ModelRecipe recipe = shipped_models().back().recipe(gpu->target(), 256);
  const auto trained = [&](const Model& model) {
    Session session(world(), *gpu, model, 0);
    initialise_weights(session, {});
    NetRunner runner(session, model.nets.front(), 0, world().size());
    for (int step = 0; step < 4; ++step) {
      runner.launch_step({.rate = 0.01F});
      runner.take_report();
    }
    return hash_of(state_values(session));
  };
  const std::uint64_t roomy = trained(Model(recipe));
  recipe.budget.wish.limit = 1;
  const Model leanest(Model::Trial{}, recipe);
  REQUIRE(leanest.memory_use().offloaded > 0);
  CHECK(trained(leanest) == roomy);
}

}  // namespace
}  // namespace learner::testing
