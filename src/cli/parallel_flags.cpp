#include <glog/logging.h>

#include <numeric>

#include "base/text.hpp"
#include "cli/flags.hpp"
#include "engine/replica.hpp"

namespace learner::cli {

using distributed::DdlOptions;

namespace {

compiler::ExchangeOptions exchange_options(const DdlOptions& ddl) {
  return {.is_hierarchical = ddl.is_hierarchical,
          .compresses = choice("compress", FLAGS_compress, {"none", "bf16"}) == 1,
          .shares_statistics = FLAGS_sync_bn,
          .factors = static_cast<compiler::FactorUse>(
              choice("factor_exchange", FLAGS_factor_exchange, {"auto", "on", "off"})),
          .divides_batch = is_given("global_batch")};
}

// Only rank 0 opens files, so for flags that name files, only the number of files must agree.
std::vector<std::string> shared_settings(const std::string& command) {
  std::vector<std::string> settings{"the command " + command,
                                    counted(std::ssize(weights_files()), "file") + " for --weights",
                                    FLAGS_snapshot.empty() ? "no --snapshot" : "a --snapshot",
                                    FLAGS_trace.empty() ? "no --trace" : "a --trace"};
  for (const char* flag : {"labels", "per_class", "confusion"})
    settings.push_back(fmt::format("{} --{}", is_given(flag) ? "a" : "no", flag));
  if (command == "test")
    settings.emplace_back(is_given("run_dir") ? "a --run_dir" : "no --run_dir");
  for (const char* flag :
       {"set",         "batch_size", "global_batch",    "epochs",    "iterations",
        "input_shape", "phase",      "level",           "stage",     "ddl",
        "sync_bn",     "compress",   "factor_exchange", "precision", "top_k",
        "blob",        "mean_value", "scale",           "rgb",       "resize",
        "lms",         "lms_frac"}) {
    const std::string value = gflags::GetCommandLineFlagInfoOrDie(flag).current_value;
    settings.push_back(is_given(flag) ? fmt::format("--{} \"{}\"", flag, value)
                                      : fmt::format("no --{}", flag));
  }
  return settings;
}

}  // namespace

DdlOptions ddl_options() { return distributed::parse_ddl(FLAGS_ddl); }

compiler::DataParallelConfig job_parallel_config(const distributed::World& world) {
  const DdlOptions ddl = ddl_options();
  compiler::DataParallelConfig parallel{world.topology(), world.rank(), exchange_options(ddl)};
  FLAGS_v = std::max<int>(FLAGS_v, ddl.verbosity);
  LOG_IF(INFO, ddl.asks_to_rebind) << "-rebind_iter is ignored: the gradient exchange is planned "
                                      "once, so that runs are reproducible";
  if (!ddl.grid) return parallel;
  if (!parallel.topology.fits(*ddl.grid)) {
    std::vector<int> all(world.size());
    std::iota(all.begin(), all.end(), 0);
    fail("--ddl says {}, which is {} on each of {}, but the job is {}: {}",
         compiler::grid_name(*ddl.grid), counted(ddl.grid->sizes.front(), "rank"),
         counted(ddl.grid->hosts(), "host"), parallel.topology.name(),
         engine::describe_ranks(world, all));
  }
  parallel.topology = parallel.topology.in_racks(*ddl.grid);
  return parallel;
}

compiler::DataParallelConfig planned_parallel_config(const distributed::World& world) {
  const DdlOptions ddl = ddl_options();
  return {ddl.grid ? compiler::Topology(*ddl.grid) : world.topology(), 0, exchange_options(ddl)};
}

std::vector<int> batch_sizes(int ranks) {
  if (is_given("batch_size") && is_given("global_batch")) {
    fail<UsageError>("give --batch_size for each rank or --global_batch for all, not both");
  }
  const bool is_global = is_given("global_batch");
  const char* flag = is_global ? "global_batch" : "batch_size";
  if (!is_given(flag)) return {};
  const std::string& list = is_global ? FLAGS_global_batch : FLAGS_batch_size;
  const int parts = is_global ? ranks : 1;
  std::vector<int> sizes;
  for (const std::string& word : split(list, ',')) {
    const Index size = parse_integer(trim(word)).value_or(0);
    if (size < 1 || size > INT32_MAX) {
      fail<UsageError>("--{} is {}; it must be a whole number from 1 to {}", flag, word, INT32_MAX);
    }
    if (size % parts != 0) {
      fail<UsageError>("--global_batch {} cannot be divided evenly among {} ranks; give {} or {}",
                       size, ranks, std::max<Index>(size / parts, 1) * parts,
                       (std::max<Index>(size / parts, 1) + 1) * parts);
    }
    sizes.push_back(static_cast<int>(size / parts));
  }
  if (sizes.empty()) fail<UsageError>("--{} needs a value", flag);
  return sizes;
}

std::optional<int> one_batch_size(int ranks) {
  const std::vector<int> sizes = batch_sizes(ranks);
  if (sizes.size() > 1) fail<UsageError>("only `learner time` takes a list of batch sizes");
  return sizes.empty() ? std::nullopt : std::optional(sizes.front());
}

void check_same_flags(distributed::World& world, const std::string& command) {
  const std::vector<std::string> settings = shared_settings(command);
  std::string joined;
  for (const std::string& setting : settings) joined += setting + '\0';
  const std::vector<std::string> all = world.gather_text(joined);
  const std::vector<std::string> first = split(all.front(), '\0');
  for (int rank = 1; rank < world.size(); ++rank) {
    const std::vector<std::string> other = split(all[rank], '\0');
    const auto [ours, theirs] = std::ranges::mismatch(first, other);
    if (ours == first.end() || theirs == other.end()) continue;
    fail<UsageError>("rank 0 has {}, but rank {} has {}; give every rank the same arguments", *ours,
                     rank, *theirs);
  }
}

}  // namespace learner::cli
