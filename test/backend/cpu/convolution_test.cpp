// A convolution gets one of many kernels, by shape, processor and thread count.

#include <fmt/ranges.h>

#include <cstdlib>
#include <random>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/direct_convolution.hpp"
#include "backend/cpu/threads.hpp"
#include "backend/cpu/winograd_convolution.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

using Direction = ops::Convolution::Direction;
using Params = ops::Convolution::Params;

constexpr Index kGuard = 4096;

Params random_params(std::mt19937& random) {
  const auto pick = [&](const Shape& choices) { return choices[random() % choices.size()]; };
  const Shape channels{1, 2, 3, 4, 7, 8, 12, 16, 20, 24, 32, 33, 48};
  const Index groups = pick({1, 1, 1, 1, 2, 3, 8});
  const Index in = groups == 8 ? 1 : pick(channels);
  const Index out = groups == 8 ? pick({1, 2}) : pick(channels);
  const Index batch = pick({1, 2, 3, 5});
  Params params{
      {}, {batch, in * groups}, {out * groups, in}, {batch, out * groups}, {{}, {}, {}, groups}};
  const bool is_pointwise = random() % 3 == 0;
  for (int axis = 0; axis < 2; ++axis) {
    const Index kernel = is_pointwise ? 1 : pick({1, 2, 3, 3, 5, 7});
    const Index stride = pick({1, 1, 2, 2, 3});
    const Index pad = is_pointwise ? 0 : pick({0, 0, 1, kernel / 2, kernel});
    const Index dilation = is_pointwise ? 1 : pick({1, 1, 1, 2});
    const Index extent = dilation * (kernel - 1) + 1;
    const Index size = std::max<Index>(1, extent - 2 * pad) + pick({0, 1, 2, 5, 7, 11});
    params.x.push_back(size);
    params.w.push_back(kernel);
    params.y.push_back((size + 2 * pad - extent) / stride + 1);
    params.window.stride.push_back(stride);
    params.window.pad.push_back(pad);
    params.window.dilation.push_back(dilation);
  }
  return params;
}

// Small whole numbers, so that every sum is exact, followed by values that must not change.
std::vector<float> random_tensor(const Shape& shape, std::mt19937& random) {
  std::vector<float> values(element_count(shape) + kGuard);
  for (float& value : values) value = static_cast<float>(random() % 7) - 3;
  return values;
}

// Visits the offsets of the first channels of a group in x and w, and of the result in y.
template <class Visit>
void for_products(const Params& f, Visit visit) {
  const ops::ConvolutionWindow& window = f.window;
  const Index taps = element_count(f.w, 2, f.w.size());
  const Index pixels = element_count(f.y, 2, f.y.size());
  for (Index pixel = 0; pixel < f.y[0] * pixels; ++pixel) {
    for (Index tap = 0; tap < taps; ++tap) {
      Index source = 0;
      Index step = 1;
      bool is_inside = true;
      for (Index axis = std::ssize(f.x) - 1, at = pixel, within = tap; axis >= 2; --axis) {
        const Index place = at % f.y[axis] * window.stride[axis - 2] - window.pad[axis - 2] +
                            within % f.w[axis] * window.dilation[axis - 2];
        is_inside = is_inside && place >= 0 && place < f.x[axis];
        source += place * step;
        step *= f.x[axis];
        at /= f.y[axis];
        within /= f.w[axis];
      }
      source += pixel / pixels * step;
      for (Index filter = 0; is_inside && filter < f.y[1]; ++filter) {
        const Index group = filter / (f.y[1] / window.groups);
        visit(source * f.x[1] + group * f.w[1], (filter * taps + tap) * f.w[1],
              pixel * f.y[1] + filter);
      }
    }
  }
}

// The last three are taken whether or not they pay off.
enum class Way { chosen, onednn, direct, winograd };

// Our own kernels take each instruction set of this processor in turn.
std::optional<cpu::ConvolutionKernel> forced_kernel(const Params& params, Way way,
                                                    std::mt19937& random) {
  const bool lacks_type =
      params.types.operands == ElementType::bf16 && !cpu::has_bf16_instructions();
  if (way == Way::onednn) return lacks_type ? std::nullopt : cpu::onednn_convolution(params);
  auto set = static_cast<cpu::InstructionSet>(random() %
                                              (static_cast<int>(cpu::best_instruction_set()) + 1));
  if (lacks_type) set = std::min(set, cpu::InstructionSet::avx2);
  const std::string name = fmt::format("our own, instruction set {}", static_cast<int>(set));
  const int threads = cpu::thread_count();
  if (way == Way::winograd)
    return cpu::own_kernel(name, cpu::WinogradConvolution(params, threads, set));
  if (cpu::FilterGradient::can_run(params))
    return cpu::own_kernel(name, cpu::FilterGradient(params, threads, set));
  if (!cpu::DirectConvolution::can_run(params)) return std::nullopt;
  return cpu::own_kernel(name, cpu::DirectConvolution(params, threads, set));
}

cpu::GemmKernel kernel_for(const ops::Convolution& op, Way way, std::mt19937& random) {
  const auto forced = way == Way::chosen ? std::nullopt : forced_kernel(op.params, way, random);
  if (!forced) return *cpu::gemm_kernel(op);
  const cpu::ConvolutionKernel& kernel = *forced;
  return {kernel.name, kernel.scratch_bytes, [=](const Arguments& arguments) {
            return kernel.bind(op.operands(arguments), arguments.scratch);
          }};
}

// Only Winograd's way rounds. Any missing or misplaced product is off by a whole number.
bool agrees(const std::vector<float>& got, const std::vector<float>& want, bool rounds) {
  if (!rounds) return got == want;
  const float tolerance = 2e-5F * std::max(std::ranges::max(want), 100.0F);
  return std::ranges::equal(got, want,
                            [=](float a, float b) { return std::abs(a - b) <= tolerance; });
}

// Turns a tensor into bf16 where it lies, and leaves its guard right after it.
void store_as(ElementType type, std::vector<float>& values) {
  if (type == ElementType::f32) return;
  std::vector<ops::Bf16> halves(round_up<std::size_t>(values.size(), 2));
  std::ranges::transform(values, halves.begin(), ops::to_bf16);
  values.resize(halves.size() / 2);
  std::memcpy(values.data(), halves.data(), values.size() * sizeof(float));
}

void check_params(Params params, Way way, std::mt19937& random) {
  params.adds_bias = params.direction == Direction::forward && random() % 2 == 0;
  params.rectifies = params.adds_bias && random() % 2 == 0;
  std::vector<float> bias = random_tensor({params.w[0]}, random);
  std::vector<float> x = random_tensor(params.x, random);
  std::vector<float> w = random_tensor(params.w, random);
  std::vector<float> y = random_tensor(params.y, random);
  const auto direction = static_cast<std::size_t>(params.direction);
  const auto [first, second, result] =
      std::array{std::array{&x, &w, &y}, std::array{&y, &w, &x}, std::array{&x, &y, &w}}[direction];
  std::vector<float> expected = *result;
  std::fill(expected.begin(), expected.end() - kGuard, 0);
  const Index channels = params.w[1];
  for_products(
      params, [&, sums = expected.data(), xs = x.data(), ws = w.data()](Index i, Index k, Index o) {
        const float dy = y[o];
        for (Index c = 0; c < channels; ++c) {
          if (params.direction == Direction::forward) sums[o] += xs[i + c] * ws[k + c];
          if (params.direction == Direction::data) sums[i + c] += dy * ws[k + c];
          if (params.direction == Direction::weights) sums[k + c] += xs[i + c] * dy;
        }
      });

  for (Index i = 0; params.adds_bias && i < element_count(params.y); ++i) {
    expected[i] += bias[i % params.w[0]];
    if (params.rectifies) expected[i] = std::max(expected[i], 0.0F);
  }

  for (std::vector<float>* factor : {first, second}) store_as(params.types.operands, *factor);
  for (std::vector<float>* sums : {result, &expected}) store_as(params.types.result, *sums);

  const cpu::GemmKernel kernel = kernel_for(ops::Convolution(params), way, random);
  const std::size_t scratch_bytes = kernel.scratch_bytes;
  const std::size_t allocated = 2 * round_up(scratch_bytes, kAlignment) + 16 * kGuard;
  const Owned<std::byte*, std::free> scratch(
      static_cast<std::byte*>(std::aligned_alloc(kAlignment, allocated)));
  std::memset(scratch.get(), 0xff, allocated);
  const Arguments arguments{{{first->data(), params.types.operands},
                             {second->data(), params.types.operands},
                             {bias.data()}},
                            {{result->data(), params.types.result}},
                            scratch.get(),
                            scratch_bytes};
  const cpu::Work work = kernel.bind(arguments);
  // A race between threads shows only now and then.
  bool is_right = true;
  for (int repeat = 0; repeat < 8 && is_right; ++repeat) {
    work();
    is_right = agrees(*result, expected, way == Way::winograd || kernel.name == "Winograd");
  }
  CAPTURE(describe(params), params.window.stride, params.window.pad, params.window.dilation,
          kernel.name);
  CHECK(is_right);
  CHECK(std::all_of(scratch.get() + scratch_bytes, scratch.get() + allocated,
                    [](std::byte value) { return value == std::byte{0xff}; }));
}

void check_random_forms(unsigned seed, int count) {
  std::mt19937 random(seed);
  for (int i = 0; i < count; ++i) {
    const int threads = 1 + i % 3;
    const Way way = std::array{Way::chosen, Way::onednn, Way::direct, Way::chosen}[i % 4];
    CAPTURE(threads);
    cpu::use_threads(threads);
    Params params = random_params(random);
    if (i % 5 < 2) params.types.operands = ElementType::bf16;
    for (const Direction direction : {Direction::forward, Direction::data, Direction::weights}) {
      params.direction = direction;
      const bool writes_bf16 = i % 5 == 0 && direction != Direction::weights;
      params.types.result = writes_bf16 ? ElementType::bf16 : ElementType::f32;
      check_params(params, way, random);
    }
  }
  cpu::use_threads(world().core_share());
}

TEST_CASE("random convolutions are exact, and write nothing else", "[cpu]") {
  check_random_forms(1, 800);
}

// The volume has `more` planes than the filters need.
void add_depth(Params& params, Index layers, Index pad, Index more) {
  const Index planes = std::max<Index>(1, layers - 2 * pad) + more;
  params.x.insert(params.x.begin() + 2, planes);
  params.w.insert(params.w.begin() + 2, layers);
  params.y.insert(params.y.begin() + 2, planes + 2 * pad - layers + 1);
  params.window.pad.insert(params.window.pad.begin(), pad);
  params.window.stride = params.window.dilation = {1, 1, 1};
}

TEST_CASE("Winograd's convolutions are right but for rounding, and write nothing else", "[cpu]") {
  std::mt19937 random(3);
  const auto pick = [&](const Shape& choices) { return choices[random() % choices.size()]; };
  for (int i = 0; i < 54; ++i) {
    cpu::use_threads(1 + i % 3);
    // Some have more tiles than are transformed at once.
    const bool is_large = i % 12 < 2;
    const Index kernel = i % 2 == 0 ? 3 : 5;
    const Index groups = is_large ? 1 : pick({1, 2});
    const Index in = is_large ? 16 : pick({3, 16, 29, 80});
    const Index out = groups * (is_large ? 16 : pick({1, 16, 50}));
    const Index batch = is_large ? (kernel == 3 ? 103 : 58) : pick({1, 2});
    Params params{{},
                  {batch, in * groups},
                  {out, in, kernel, kernel},
                  {batch, out},
                  {{1, 1}, {}, {1, 1}, groups}};
    for (int axis = 0; axis < 2; ++axis) {
      const Index pad = is_large ? kernel / 2 : pick({0, 1, kernel / 2, kernel});
      const Index size = is_large ? 9 : std::max<Index>(1, kernel - 2 * pad) + pick({0, 1, 2, 7});
      params.x.push_back(size);
      params.y.push_back(size + 2 * pad - kernel + 1);
      params.window.pad.push_back(pad);
    }
    if (i >= 36) add_depth(params, pick({1, 2, 3}), pick({0, 1, 2}), is_large ? 0 : pick({0, 2}));
    REQUIRE(cpu::WinogradConvolution::can_run(params));
    for (const Direction direction : {Direction::forward, Direction::data, Direction::weights}) {
      params.direction = direction;
      check_params(params, Way::winograd, random);
    }
  }
  cpu::use_threads(world().core_share());
}

TEST_CASE("no kernel's ReLU hides a NaN, or leaves anything but 0 below it", "[cpu]") {
  const Index kernel_size = GENERATE(1, 3);
  const Way way = GENERATE(Way::onednn, Way::direct, Way::winograd);
  if (way == Way::winograd && kernel_size == 1) return;
  const ops::Convolution op({Direction::forward,
                             {1, 16, kernel_size, kernel_size},
                             {16, 16, kernel_size, kernel_size},
                             {1, 16, 1, 1},
                             {{1, 1}, {0, 0}, {1, 1}},
                             {},
                             true,
                             true});
  std::mt19937 random(1);
  const cpu::GemmKernel kernel = kernel_for(op, way, random);
  std::vector<float> zeros(element_count(op.params.w));
  std::vector<float> bias{NAN, -1e9F, 2, -1e-9F, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0};
  std::vector<float> y(bias.size());
  const Owned<std::byte*, std::free> scratch(static_cast<std::byte*>(
      std::aligned_alloc(kAlignment, round_up(kernel.scratch_bytes + 1, kAlignment))));
  kernel.bind({{{zeros.data()}, {zeros.data()}, {bias.data()}},
               {{y.data()}},
               scratch.get(),
               kernel.scratch_bytes})();
  CHECK(fmt::format("{}", fmt::join(std::span(y).first(4), " ")) == "nan 0 2 0");
}

TEST_CASE("many threads do not each get a copy of large filters", "[cpu]") {
  const Params params{Direction::weights,
                      {8, 256, 20, 20},
                      {4096, 256, 6, 6},
                      {8, 4096, 15, 15},
                      {{1, 1}, {0, 0}, {1, 1}}};
  CHECK(cpu::FilterGradient(params, 64).scratch_floats() < 2 * element_count(params.w));
}

// For a new processor or a new oneDNN: learner_tests '[survey]'.
TEST_CASE("so are many more", "[.survey]") { check_random_forms(2, 4000); }

}  // namespace
}  // namespace learner::testing
