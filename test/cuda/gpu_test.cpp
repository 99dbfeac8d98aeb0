

#include <catch2/catch.hpp>

#include "cpu/cpu_device.hpp"
#include "cuda/gpu_choice.hpp"
#include "selftest/check.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

std::unique_ptr<Device> open_gpu(const cuda::Settings& settings) {
  if (!has_gpu()) return nullptr;
  const auto visible = static_cast<int>(cuda::visible_gpus().gpus.size());
  return cuda::make_device(world(), cuda::choose_gpu("0", visible, world().rank_on_host()),
                           settings);
}

TEST_CASE("on a GPU, every op matches the reference", "[gpu]") {
  const auto [precision, tolerance] =
      GENERATE(table<cuda::Precision, double>({{cuda::Precision::fp32, selftest::kFp32Tolerance},
                                               {cuda::Precision::tf32, selftest::kTf32Tolerance}}));
  const auto gpu = open_gpu({.precision = precision});
  if (!gpu) return;
  for (const selftest::Case& tested : selftest::cases()) {
    CAPTURE(gpu->description(), tested.name);
    CHECK(selftest::check_case(tested, world(), *gpu).worst() < tolerance);
  }
}

TEST_CASE("on a GPU, a whole run matches the CPU's and repeats bit for bit", "[gpu]") {
  const auto gpu = open_gpu({.precision = cuda::Precision::fp32, .deterministic = true});
  if (!gpu) return;
  const Scratch scratch;
  const SolverSpec solver = write_job(scratch, true, "iter_size: 2");
  const std::vector<float> on_gpu = train(*gpu, solver, 5);
  CHECK(relative_distance(on_gpu, train(*cpu::make_device(world(), 1), solver, 5)) < 1e-4);
  CHECK(train(*gpu, solver, 5) == on_gpu);
  const std::uint64_t hash = hash_of(on_gpu);
  CHECK(world().gather(hash) == std::vector(world().size(), hash));
}

}  // namespace
}  // namespace learner::testing
