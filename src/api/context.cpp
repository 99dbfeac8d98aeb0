#include "api/context.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "backend/cuda/cuda.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::api {
namespace {

// Applies our programs' glog settings while it exists, unless the program has set glog up itself.
class LogSettingsGuard : Immovable {
 public:
  explicit LogSettingsGuard(int least_level) {
    if (google::IsGoogleLoggingInitialized()) return;
    FLAGS_minloglevel = std::max(least_level_, least_level);
    FLAGS_log_year_in_prefix = false;
  }

  ~LogSettingsGuard() {
    FLAGS_minloglevel = least_level_;
    FLAGS_log_year_in_prefix = shows_year_;
  }

 private:
  const int least_level_ = FLAGS_minloglevel;
  const bool shows_year_ = FLAGS_log_year_in_prefix;
};

template <class Choice, class Names>
Choice chosen(const char* option, const std::string& value, const Names& names) {
  const auto found = std::ranges::find(names, value);
  if (found != names.end()) return static_cast<Choice>(found - names.begin());
  fail("{} is \"{}\"; it must be one of {}", option, value, fmt::join(names, ", "));
}

engine::DeviceOptions device_options(const ContextOptions& given) {
  using Kind = engine::DeviceOptions::Kind;
  if (given.threads < 0 || given.threads > engine::DeviceOptions::kMostThreads)
    fail("threads is {}; it must be from 0 to {}", given.threads,
         engine::DeviceOptions::kMostThreads);
  engine::DeviceOptions options{
      .kind = chosen<Kind>("device", given.device, std::array{"auto", "cpu", "cuda"}),
      .looks_for_gpus = given.device != "cpu",
      .gpus = given.gpus,
      .is_deterministic = given.deterministic};
  if (!given.precision.empty())
    options.precision =
        chosen<compiler::Precision>("precision", given.precision, compiler::kPrecisionNames);
  if (given.threads > 0) options.threads = given.threads;
  return options;
}

double checked_timeout(double seconds) {
  if (!(seconds > 0)) fail("stall_timeout is {:g}; it must be above 0", seconds);
  return seconds;
}

}  // namespace
}  // namespace learner::api

namespace learner {

Context::Implementation::Implementation(const ContextOptions& options, bool is_alone)
    : is_quiet(options.quiet),
      world(is_alone ? distributed::World(distributed::World::Alone{})
                     : distributed::World(api::checked_timeout(options.stall_timeout),
                                          distributed::World::Process::guest)) {
  call_together([&] {
    const engine::DeviceOptions wanted = api::device_options(options);
    if (world.size() > 1 && wanted.looks_for_gpus) backend::cuda::set_default_environment();
    opened = engine::open_device(world, wanted);
    if (options.check_gpu && !opened.gpu_model.empty())
      train::selftest::check_unfamiliar_gpu(world, device(), opened.gpu_model);
  });
}

void Context::Implementation::call(const std::function<void()>& action) {
  world.throw_if_ended();
  const api::LogSettingsGuard log(!world.is_root() ? google::GLOG_ERROR
                                  : is_quiet       ? google::GLOG_WARNING
                                                   : google::GLOG_INFO);
  const backend::cpu::ThreadSettingsGuard threads;
  if (opened.device) device().make_current();
  action();
}

void Context::Implementation::call_together(const std::function<void()>& action) {
  if (world.has_left()) fail("the program has already called MPI_Finalize");
  try {
    call(action);
  } catch (const std::exception& error) {
    world.abandon(error.what());
    throw;
  }
}

Context::Context(const ContextOptions& options)
    : implementation_(std::make_shared<Implementation>(options)) {}

int Context::rank() const { return implementation_->world.rank(); }

int Context::size() const { return implementation_->world.size(); }

std::string Context::device() const { return implementation_->device().description(); }

}  // namespace learner
