#pragma once

#include "cuda/convolution.hpp"
#include "cuda/convolution_trial.hpp"
#include "cuda/functors.hpp"
#include "runtime/choice_cache.hpp"

namespace learner::cuda {

// Picks the way in which a GPU runs each convolution: one of cuDNN's engines for all of it, or one
// for the product alone and then our kernel for the bias and the ReLU; either of them also group by
// group, or on SpaceToDepth's copies. It takes the fastest of those whose results agree, or under
// `deterministic` the first. A depthwise convolution always gets our own kernels.
class ConvolutionChooser {
 public:
  ConvolutionChooser(Device& device, const Queue& queue, cudnnHandle_t cudnn,
                     const Settings& settings, std::string gpu_name)
      : device_(device),
        queue_(queue),
        cudnn_(cudnn),
        settings_(settings),
        gpu_name_(std::move(gpu_name)) {}

  // Timing writes the op's result and its scratch memory.
  Kernel prepare(const ops::Convolution& op, const Arguments& arguments);

 private:
  using Groups = ConvolutionPlans::Groups;
  struct Way {
    std::string name;
    Kernel run;
  };

  std::vector<Way> engine_ways(const ops::Convolution::Form& form, const Arguments& arguments,
                               Groups groups = Groups::together) const;
  std::vector<Way> all_ways(const ops::Convolution::Form& form, const Arguments& arguments) const;
  std::vector<std::size_t> sound_ways(const ops::Convolution::Form& form, ConvolutionTrial& trial,
                                      const std::vector<Way>& ways) const;
  double time_way(const Kernel& way, double rough_seconds) const;
  std::size_t fastest(const ops::Convolution& op, const Arguments& arguments,
                      const std::vector<Way>& ways) const;

  Device& device_;
  const Queue queue_;
  cudnnHandle_t cudnn_;
  const Settings settings_;
  const std::string gpu_name_;
  ChoiceCache cache_{ChoiceCache::usual_folder()};
};

}  // namespace learner::cuda
