#include <fmt/format.h>

#include <algorithm>

#include "backend/runtime/executor.hpp"
#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "engine/model.hpp"

namespace learner::engine {
namespace {

std::size_t hungriest_net(const Model& model) {
  const auto bytes = [](const CompiledNet& net) {
    return net.program.arena_bytes() + backend::Executor::own_bytes(net.program);
  };
  // Ranks with other kernels may choose a different net.
  return model.budget.least_of_ranks(std::ranges::max_element(model.nets, {}, bytes) -
                                     model.nets.begin());
}

std::string shortage(const Model& model) {
  const Budget& budget = model.budget;
  const MemoryUse use = model.memory_use();
  const auto bytes = [](Index count) { return format_bytes(static_cast<std::size_t>(count)); };
  const std::size_t on_host = use.staging + (model.shares_host_memory ? use.device_bytes() : 0);
  const bool is_limited = budget.device_bytes() < budget.free_device_bytes;
  const bool exceeds_limit =
      is_limited && static_cast<Index>(use.device_bytes()) > budget.device_bytes();
  if (!exceeds_limit && static_cast<Index>(on_host) > budget.free_host_bytes) {
    return fmt::format("{} of host memory, but only {} are free for each rank",
                       format_bytes(on_host), bytes(budget.free_host_bytes));
  }
  return fmt::format(fmt::runtime(is_limited ? "{} ({} bytes), and --memory_limit is {}"
                                             : "{} ({} bytes), and the device has {} free"),
                     format_bytes(use.device_bytes()), use.device_bytes(),
                     bytes(budget.device_bytes()));
}

// Returns nothing if the net cannot have that batch size, as when BatchNorm's groups do not divide
// it.
std::optional<bool> fits_at(ModelSpec model_spec, std::size_t net, Index batch, bool caps_others) {
  note_progress();
  model_spec.budget.earlier_micro_batches.reset();
  model_spec.budget.options.share = 1;
  for (std::size_t i = 0; i < model_spec.specs.size(); ++i) {
    if (i == net || (caps_others && caffe::batch_size(model_spec.specs[i]) > batch))
      caffe::set_batch_size(model_spec.specs[i], static_cast<int>(batch));
  }
  try {
    return Model(Model::Trial{}, model_spec).fits;
  } catch (const BlobTooLarge&) {
    return false;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string advice(const Model& model, const ModelSpec& model_spec, std::size_t net) {
  const Index most = model.nets[net].batch() - 1;
  if (const Index batch = largest_batch(model_spec, net, most); batch > 0) {
    std::string fits = fmt::format("The largest batch that fits is {}", batch);
    if (!model.nets[net].program.update) return fits;
    // Another pass continues in the same streams, so iter_size adds no streams.
    return fmt::format("{}; {}more ranks can make up the rest", fits,
                       caffe::reads_streams(model_spec.specs[net]) ? "" : "iter_size or ");
  }
  const Index batch = model.nets.size() > 1 ? largest_batch(model_spec, net, most, true) : 0;
  if (batch == 0) return "No smaller batch fits";
  return fmt::format(
      "The largest batch that fits is {}, if no other net of the job has a larger batch", batch);
}

}  // namespace

Index largest_batch(const ModelSpec& model_spec, std::size_t net, Index most, bool caps_others) {
  constexpr Index kMostSkipped = 256;
  Index good = 0;
  Index bad = most + 1;
  while (good + 1 < bad) {
    const Index aim = std::min(std::max<Index>(8 * good, 1), (good + bad) / 2);
    Index batch = aim;
    std::optional<bool> fits = fits_at(model_spec, net, batch, caps_others);
    while (!fits && batch - 1 > std::max(good, aim - kMostSkipped))
      fits = fits_at(model_spec, net, --batch, caps_others);
    (fits.value_or(false) ? good : bad) = batch;
  }
  return good;
}

void refuse_for_memory(const Model& model, const ModelSpec& model_spec) {
  const std::size_t index = hungriest_net(model);
  const CompiledNet& compiled = model.nets[index];
  const MemoryOptions& options = model.budget.options;
  const MemoryUse use = model.memory_use();

  std::string text = fmt::format("at batch {}{} the job needs {}", compiled.batch(),
                                 index > 0 ? " of this test net" : "", shortage(model));
  if (!options.accumulates && !options.checkpoints)
    text += "\n  --lms -1 has turned memory fitting off";
  if (use.device_bytes() < model.unfitted_bytes)
    text += fmt::format("\n  Without memory fitting it would need {}",
                        format_bytes(model.unfitted_bytes));
  if (!compiled.memory_fit.obstacle.empty()) text += "\n  " + not_split_text(compiled.memory_fit);
  text += fmt::format("\n  {}\n  The largest tensors:", memory_text(use));
  for (const std::string& line : largest_tensors(compiled.program)) text += "\n    " + line;

  compiled.net.origin.fail("", "{}\n  {}", text, advice(model, model_spec, index));
}

}  // namespace learner::engine
