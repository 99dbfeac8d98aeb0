#include "cuda/convolution_choice.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cuda/depthwise.hpp"
#include "cuda/libraries.hpp"
#include "cuda/space_to_depth.hpp"
#include "ops/affine.hpp"

namespace learner::cuda {
namespace {

using Form = ops::Convolution::Form;

// The fastest is nearly always among the heuristics' first few.
constexpr std::size_t kTimedEngines = 6;
constexpr int kRunsInTiming = 4;
// Launching adds at most the first to a timing, which is little beside the second.
constexpr double kLaunchSeconds = 1e-4;
constexpr double kLongSeconds = 1e-3;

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

// Of the engines for the product alone, and then those that also have the bias and the ReLU.
std::vector<ConvolutionChooser::Way> ConvolutionChooser::engine_ways(const Form& form,
                                                                     const Arguments& arguments,
                                                                     Groups groups) const {
  std::vector<Way> ways;
  const auto add = [&](const Form& planned, const Kernel& afterwards) {
    const auto plans =
        std::make_shared<ConvolutionPlans>(planned, cudnn_, settings_, arguments.scratch_bytes,
                                           settings_.deterministic ? 1 : kTimedEngines, groups);
    plans->bind(ops::Convolution(planned).operands(arguments), arguments.scratch);
    for (std::size_t engine = 0; engine < plans->engines().size(); ++engine) {
      ways.push_back(
          {fmt::format("{}engine {}{}", planned.adds_bias ? "fused " : "",
                       plans->engines()[engine].number, groups == Groups::apart ? " by group" : ""),
           [=] {
             plans->execute(engine);
             if (afterwards) afterwards();
           }});
    }
  };
  Form product = form;
  product.adds_bias = product.rectifies = false;
  add(product, form.adds_bias ? prepare_epilogue(device_, form, arguments) : Kernel());
  if (form.adds_bias && !settings_.deterministic) add(form, {});
  return ways;
}

std::vector<ConvolutionChooser::Way> ConvolutionChooser::all_ways(
    const Form& form, const Arguments& arguments) const {
  std::vector<Way> ways = engine_ways(form, arguments);

  if (settings_.deterministic) return ways;
  if (ConvolutionPlans::can_run_groups_apart(form))
    std::ranges::move(engine_ways(form, arguments, Groups::apart), std::back_inserter(ways));
  const std::optional<SpaceToDepth> folding = SpaceToDepth::of(form, arguments);
  if (!folding) return ways;
  for (const Way& way : engine_ways(folding->form(), folding->arguments())) {
    ways.push_back({way.name + " on folded pixels", [folding, run = way.run, queue = queue_] {
                      folding->before(queue);
                      run();
                      folding->after(queue);
                    }});
  }
  return ways;
}

// An engine that cannot run, or that loses a NaN, is passed over in silence.
std::vector<std::size_t> ConvolutionChooser::sound_ways(const Form& form, ConvolutionTrial& trial,
                                                        const std::vector<Way>& ways) const {
  ConvolutionTrial::Samples samples;
  for (std::size_t i = 0; i < ways.size(); ++i) {
    try {
      if (!form.rectifies || trial.keeps_nan(ways[i].run)) {
        samples[i] = trial.sample_result(ways[i].run);
      } else {
        VLOG(1) << ways[i].name << " loses a NaN";
      }
    } catch (const Error& error) {
      VLOG(1) << ways[i].name << " does not run: " << error.what();
    }
  }
  if (samples.empty()) ways.front().run();  // For its error.
  const std::size_t tried = samples.size();
  trial.erase_wrong(samples);
  if (samples.empty()) {
    fail<MachineError>(
        "none of cuDNN {}'s engines computes the {} rightly; try another version or GPU",
        LEARNER_LOADED(cudnnGetVersion)(), to_string(form));
  }
  LOG_IF(INFO, samples.size() < tried)
      << fmt::format("Dropping {} of cuDNN's {} engines for the {}, whose results are inexact",
                     tried - samples.size(), tried, to_string(form));
  std::vector<std::size_t> sound;
  for (const auto& [way, sample] : samples) sound.push_back(way);
  return sound;
}

// A short one is captured as a step is, or it would be timed by the host's launches. The first two
// timings include capturing, so the least is one of the others.
double ConvolutionChooser::time_way(const Kernel& way, double rough_seconds) const {
  if (rough_seconds > kLongSeconds) return std::min(rough_seconds, least_seconds(device_, way, 2));
  const Kernel runs = device_.capture([&] {
    for (int run = 0; run < kRunsInTiming; ++run) way();
  });
  return least_seconds(device_, runs, 4) / kRunsInTiming;
}

std::size_t ConvolutionChooser::fastest(const ops::Convolution& op, const Arguments& arguments,
                                        const std::vector<Way>& ways) const {
  ConvolutionTrial trial(device_, op, arguments);
  const std::vector<std::size_t> sound = sound_ways(op.form, trial, ways);
  std::vector<double> seconds(ways.size(), INFINITY);
  for (const std::size_t i : sound) seconds[i] = least_seconds(device_, ways[i].run, 1);
  const double rough_seconds = std::ranges::min(seconds);
  for (const std::size_t i : sound) {
    // Some engines take a hundred times as long as the best.
    if (seconds[i] < 2 * rough_seconds + kLaunchSeconds)
      seconds[i] = time_way(ways[i].run, seconds[i]);
  }
  for (const std::size_t i : sound)
    VLOG(1) << fmt::format("{}, {}: {:.3g} s", to_string(op.form), ways[i].name, seconds[i]);
  trial.restore_operands();
  return std::ranges::min_element(seconds) - seconds.begin();
}

Kernel ConvolutionChooser::prepare(const ops::Convolution& op, const Arguments& arguments) {
  const Form& form = op.form;
  if (is_depthwise(form)) {
    Kernel product = prepare_depthwise(form, arguments, queue_);
    if (!form.adds_bias) return product;
    return [product, epilogue = prepare_epilogue(device_, form, arguments)] {
      product();
      epilogue();
    };
  }
  const std::vector<Way> ways = all_ways(form, arguments);
  if (ways.empty()) {
    fail("cuDNN {} has no engine on this GPU for the {} within {} of workspace",
         LEARNER_LOADED(cudnnGetVersion)(), to_string(form), format_bytes(arguments.scratch_bytes));
  }
  if (ways.size() == 1) return ways.front().run;
  std::string key =
      fmt::format("{}, {}; {}, stride {}, pad {}, dilation {}; workspace {}", gpu_name_,
                  device_.kernel_identity(), to_string(form), form.window.stride, form.window.pad,
                  form.window.dilation, arguments.scratch_bytes);
  for (const Way& way : ways) key += "; " + way.name;
  return ways[cache_.find(key, ways.size(), [&] { return fastest(op, arguments, ways); })].run;
}

}  // namespace learner::cuda
