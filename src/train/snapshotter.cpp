#include "train/snapshotter.hpp"

#include <glog/logging.h>

#include <cmath>
#include <utility>

#include "base/liveness.hpp"
#include "base/notices.hpp"
#include "report/caffe_log.hpp"
#include "train/weights.hpp"

namespace learner {
namespace {

constexpr double kSecondsToRetry = 60;

// Empty if it succeeds.
std::string failure_of(const std::function<void()>& action) {
  try {
    action();
    return "";
  } catch (const std::bad_alloc&) {
    return "out of host memory";
  } catch (const std::exception& error) {
    return error.what();
  }
}

std::optional<wire::Score> stored_score(const Path& file, const std::string& output) {
  std::optional<wire::Score> score;
  failure_of([&] { score = parse_weights(read_file(file), file).score; });
  return score && score->output() == output ? score : std::nullopt;
}

}  // namespace

bool plans_snapshots(const caffe::SolverParameter& param) {
  return param.snapshot() > 0 || param.snapshot_after_train() || param.snapshot_minutes() > 0 ||
         !param.snapshot_best().empty();
}

Snapshotter::Snapshotter(const Session& session, const SolverSpec& solver,
                         std::optional<wire::Preprocessing> preprocessing, SnapshotFolder& folder,
                         SnapshotFolder::Takeover takeover)
    : model_(session.model),
      param_(solver.param),
      form_{snapshot_prefix(solver), param_.snapshot_format(), param_.snapshot_diff(),
            std::move(preprocessing)},
      stall_timeout_(session.world.stall_timeout()),
      folder_(folder),
      copy_(session.state),
      takeover_(std::move(takeover)) {
  if (takeover_->resumed && folder.holds(*takeover_->resumed)) {
    send_notice(Notice::has_snapshot);
    if (!param_.snapshot_best().empty()) {
      best_ = stored_score(folder.best_file(), param_.snapshot_best());
      takeover_->keeps_best = best_.has_value();
    }
  }
  if (!plans_snapshots(param_)) return;
  check_weights_fit_format(model_, form_);
  copy_.take();  // So that its memory is known to be there, and the first pause is like the others.
  claim_folder();
}

Snapshotter::~Snapshotter() { wait(); }

void Snapshotter::claim_folder() {
  folder_.lock();
  if (takeover_) folder_.take_over(*takeover_);
  takeover_.reset();
}

bool Snapshotter::is_due() {
  const double seconds = since_snapshot_.seconds();
  const bool is_timed = param_.snapshot_minutes() > 0 && seconds >= 60 * param_.snapshot_minutes();
  if (!is_timed && !(has_failed_ && seconds >= kSecondsToRetry)) return false;
  since_snapshot_.restart();
  return true;
}

const StateCopy& Snapshotter::copy_state(int iteration) {
  if (copied_iteration_ == iteration) return copy_;
  wait();
  copy_.take();
  copied_iteration_ = iteration;
  return copy_;
}

void Snapshotter::run_in_background(std::function<void()> task) {
  tasks_ = std::async(std::launch::async,
                      [earlier = std::move(tasks_), task = std::move(task)]() mutable {
                        if (earlier.valid()) earlier.get();
                        task();
                        task = nullptr;
                      });
}

void Snapshotter::wait() {
  constexpr std::chrono::milliseconds kSpell(50);
  const Stopwatch waited;
  double next_warning = stall_timeout_;
  while (tasks_.valid() && tasks_.wait_for(kSpell) != std::future_status::ready) {
    note_progress();
    if (waited.seconds() < next_warning) continue;
    LOG(WARNING) << fmt::format("Training has waited {:.0f} seconds for the disk of {}",
                                waited.seconds(), form_.prefix);
    next_warning = waited.seconds() + stall_timeout_;
  }
}

void Snapshotter::begin(Progress progress, std::function<void()> first) {
  copy_state(progress.iteration);
  since_snapshot_.restart();
  caffe_log::snapshotting_weights(form_.name(progress.iteration, "caffemodel"), form_.is_hdf5());
  caffe_log::snapshotting_state(form_.name(progress.iteration, "solverstate"), form_.is_hdf5());
  untrusted_ = progress;
  run_in_background([this, progress = std::move(progress), first = std::move(first),
                     unsaved = std::make_shared<UnsavedWork>()] {
    first();
    write(progress);
  });
}

void Snapshotter::write(const Progress& progress) {
  failure_ = failure_of([&] {
    if (!copy_.is_finite()) fail("its weights or their history are not finite");
    claim_folder();
    write_snapshot(model_, copy_, form_, progress);
    send_notice(Notice::has_snapshot);
  });
  has_failed_ = !failure_.empty();
  LOG_IF(ERROR, has_failed_) << fmt::format(
      "The snapshot of iteration {} failed: {}. Earlier ones stay, and it will be tried again",
      progress.iteration, failure_);
}

void Snapshotter::trust_newest() {
  if (std::exchange(untrusted_, {}) && param_.snapshot_keep() > 0)
    run_in_background([this] { remove_old(); });
}

void Snapshotter::remove_old() {
  if (has_failed_) return;
  const std::string failure = failure_of([&] { folder_.keep_newest(param_.snapshot_keep()); });
  LOG_IF(WARNING, !failure.empty()) << "snapshot_keep: " << failure;
}

void Snapshotter::offer_best(const wire::Score& score, bool is_higher_better) {
  wait();
  const double sign = is_higher_better ? 1 : -1;
  if (!std::isfinite(score.value()) || (best_ && sign * score.value() <= sign * best_->value()))
    return;
  copy_state(score.iteration());
  LOG(INFO) << fmt::format("The best {} so far is {:g}; keeping the weights in {}", score.output(),
                           score.value(), folder_.best_file().string());
  run_in_background(
      [this, score, unsaved = std::make_shared<UnsavedWork>()] { write_best(score); });
}

void Snapshotter::write_best(const wire::Score& score) {
  const std::string failure = failure_of([&] {
    if (!copy_.is_finite()) fail("they are not finite");
    write_file_durably(folder_.best_file(),
                       weights_bytes(net_with_weights(model_, copy_, false), form_.preprocessing,
                                     caffe::SolverParameter::BINARYPROTO, score));
    best_ = score;
  });
  LOG_IF(ERROR, !failure.empty()) << "The best weights were not kept: " << failure;
}

void Snapshotter::finish() {
  wait();
  if (has_failed_ && untrusted_) {
    begin(*untrusted_);
    wait();
  }
  if (has_failed_) fail("the last snapshot could not be written: {}", failure_);
}

}  // namespace learner
