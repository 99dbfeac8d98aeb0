// cuDNN plans against a description of an H100, with no GPU. A plan proves support, not results.

#include <catch2/catch.hpp>
#include <iostream>

#include "cuda/convolution.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

using Form = ops::Convolution::Form;

const std::string& h100() {
  static const std::string json = read_file("test/cuda/h100.json");
  return json;
}

bool is_large(const Form& form) { return form.w[1] >= 48 && form.w[0] / form.window.groups >= 64; }

void check_plans(const Form& form, std::size_t workspace) {
  CAPTURE(to_string(form), workspace);
  for (const bool deterministic : {false, true}) {
    const cuda::ConvolutionPlan fast(form, h100(), {cuda::Precision::tf32, deterministic},
                                     workspace);
    const cuda::ConvolutionPlan exact(form, h100(), {cuda::Precision::fp32, deterministic},
                                      workspace);
    CHECK((fast.uses_tensor_cores() || !is_large(form)));
    CHECK_FALSE(exact.uses_tensor_cores());
    CHECK((!deterministic || (fast.is_deterministic() && exact.is_deterministic())));
  }
}

TEST_CASE("an H100 has a plan for every convolution of the shipped models", "[cudnn]") {
  const ShippedModel& shipped = GENERATE(from_range(shipped_models()));
  const auto [phase, batch] = GENERATE(
      table<caffe::Phase, int>({{caffe::TRAIN, 0}, {caffe::TRAIN, 256}, {caffe::TEST, 0}}));
  const auto model = shipped.compile(cuda::target(), batch, {}, phase);
  std::vector<Form> seen;
  for (const Step* step : distinct_convolutions(model->nets.front().program.last)) {
    seen.push_back(step->node.as<ops::Convolution>()->form);
    check_plans(seen.back(), step->scratch_bytes);
  }
  CHECK(seen.size() >= 2);
  const bool is_for_imagenet = shipped.image[1] >= 224;
  CHECK((!is_for_imagenet || std::ranges::count_if(seen, is_large) >= 4));
}

TEST_CASE("it has plans for odd convolutions too", "[cudnn]") {
  using Direction = ops::Convolution::Direction;
  Form form = GENERATE(
      Form{{}, {2, 3, 9}, {4, 3, 3}, {2, 4, 5}, {{2}, {1}, {1}}},
      Form{
          {}, {2, 2, 4, 3, 5}, {3, 2, 2, 3, 3}, {2, 3, 3, 3, 5}, {{1, 1, 1}, {0, 1, 1}, {1, 1, 1}}},
      Form{{}, {2, 8, 6, 6}, {8, 1, 3, 3}, {2, 8, 3, 3}, {{2, 2}, {1, 1}, {1, 1}, 8}},
      Form{{}, {2, 6, 5, 5}, {9, 2, 2, 2}, {2, 9, 4, 4}, {{1, 1}, {0, 0}, {1, 1}, 3}},
      Form{{}, {2, 3, 8, 7}, {4, 3, 3, 3}, {2, 4, 6, 5}, {{1, 1}, {1, 1}, {2, 2}}},
      Form{{}, {1, 2, 3, 3}, {3, 2, 2, 2}, {1, 3, 8, 8}, {{1, 1}, {3, 3}, {1, 1}}});
  form.direction = GENERATE(Direction::forward, Direction::data, Direction::weights);
  check_plans(form, cuda::target().scratch_bytes(ops::Convolution(form)));
}

TEST_CASE("on a GPU, cuDNN's description of it serves as h100.json does", "[gpu]") {
  if (!has_gpu()) return;
  const std::string json = cuda::describe_for_cudnn(0);
  std::cout << "cuDNN describes GPU 0 as " << json << "\n";
  const Form form{{}, {2, 8, 6, 6}, {8, 8, 3, 3}, {2, 8, 4, 4}, {{1, 1}, {0, 0}, {1, 1}}};
  CHECK_NOTHROW(cuda::ConvolutionPlan(form, json, {}, 1 << 20));
}

TEST_CASE("a plan takes addresses, and a convolution that cuDNN rejects is an error", "[cudnn]") {
  Form form{{}, {2, 8, 6, 6}, {8, 8, 3, 3}, {2, 8, 4, 4}, {{1, 1}, {0, 0}, {1, 1}}};
  cuda::ConvolutionPlan plan(form, h100(), {}, 1 << 20);
  alignas(kAlignment) std::array<std::array<std::byte, kAlignment>, 4> memory{};
  CHECK_NOTHROW(
      plan.bind({memory[0].data(), memory[1].data(), memory[2].data()}, memory[3].data()));
  form.y[2] = 5;
  CHECK_THROWS_AS(cuda::ConvolutionPlan(form, h100(), {}, 1 << 20), Error);
}

}  // namespace
}  // namespace learner::testing
