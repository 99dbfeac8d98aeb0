#include "cuda/convolution_choice.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cuda/libraries.hpp"
#include "ops/affine.hpp"

namespace learner::cuda {
namespace {

using Form = ops::Convolution::Form;

// The fastest is nearly always among the heuristics' first few.
constexpr std::size_t kTimedEngines = 6;
constexpr int kRunsInTiming = 4;

// The bias and the ReLU, in place.
Kernel prepare_epilogue(Device& device, const Form& form, const Arguments& arguments) {
  const auto op =
      std::make_shared<const ops::Affine>(ops::AffineForm{.rows = element_count(form.y) / form.y[1],
                                                          .channels = form.y[1],
                                                          .rectifies = form.rectifies});
  Arguments own{std::vector<Arguments::Operand>(ops::Affine::kInputs), {arguments.outputs[0], {}}};
  own.inputs[ops::Affine::kX] = arguments.outputs[0];
  own.inputs[ops::Affine::kShift] = arguments.inputs[2];
  return [op, kernel = device.prepare(*op, own, StreamId::compute)] { kernel(); };
}

}  // namespace

void ConvolutionChooser::add_ways(const Form& form, const Arguments& arguments,
                                  const Kernel& afterwards, std::vector<Kernel>& ways) const {
  const auto plans =
      std::make_shared<ConvolutionPlans>(form, cudnn_, settings_, arguments.scratch_bytes,
                                         settings_.deterministic ? 1 : kTimedEngines);
  plans->bind(ops::Convolution(form).operands(arguments), arguments.scratch);
  for (std::size_t engine = 0; engine < plans->engines().size(); ++engine) {
    ways.emplace_back([=] {
      plans->execute(engine);
      if (afterwards) afterwards();
    });
  }
}

// It is captured as a step is, or a small one would be timed by the host's launches. The first two
// timings include loading and capturing, so the least is one of the others.
double ConvolutionChooser::time_way(const Kernel& way) const {
  const Kernel runs = device_.capture([&] {
    for (int run = 0; run < kRunsInTiming; ++run) way();
  });
  return least_seconds(device_, runs, 4);
}

std::size_t ConvolutionChooser::fastest(const std::vector<Kernel>& ways) const {
  std::vector<double> seconds(ways.size(), INFINITY);
  for (std::size_t i = 0; i < ways.size(); ++i) {
    try {
      seconds[i] = time_way(ways[i]);
    } catch (const Error& error) {
      VLOG(1) << "an engine does not run: " << error.what();
    }
  }
  const auto best = std::ranges::min_element(seconds);
  if (std::isinf(*best)) ways.front()();  // For its error, so that no such choice is kept.
  return best - seconds.begin();
}

Kernel ConvolutionChooser::prepare(const ops::Convolution& op, const Arguments& arguments) {
  const Form& form = op.form;
  std::vector<Kernel> ways;
  Form product = form;
  product.adds_bias = product.rectifies = false;
  add_ways(product, arguments,
           form.adds_bias ? prepare_epilogue(device_, form, arguments) : Kernel(), ways);
  if (form.adds_bias && !settings_.deterministic) add_ways(form, arguments, {}, ways);
  if (ways.empty()) {
    fail("cuDNN {} has no engine on this GPU for the {} within {} of workspace",
         LEARNER_LOADED(cudnnGetVersion)(), to_string(form), format_bytes(arguments.scratch_bytes));
  }
  if (ways.size() == 1) return ways.front();
  const std::string key =
      fmt::format("{}, {}; {}, stride {}, pad {}, dilation {}; workspace {}", gpu_name_,
                  device_.kernel_identity(), to_string(form), form.window.stride, form.window.pad,
                  form.window.dilation, arguments.scratch_bytes);
  return ways[cache_.find(key, ways.size(), [&] { return fastest(ways); })];
}

}  // namespace learner::cuda
