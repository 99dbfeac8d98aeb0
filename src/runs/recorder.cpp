#include "runs/recorder.hpp"

#include <fcntl.h>
#include <glog/logging.h>
#include <unistd.h>

#include <utility>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/liveness.hpp"
#include "runs/events.hpp"

namespace learner::runs {
namespace {

// One write for many displays costs less, where they come quickly.
constexpr std::chrono::milliseconds kBetweenWrites(200);

// Bytes that cannot be written wait for the next ones, and leave no torn record.
class GrowingFile {
 public:
  explicit GrowingFile(Path path) : path_(std::move(path)) {}

  void add(const std::string& bytes) { unwritten_ += bytes; }

  // Closing the file lets other hosts of a network file system see it.
  void write() {
    const Descriptor file(path_, O_WRONLY | O_APPEND | O_CREAT);
    const off_t size = file.is_open() ? lseek(file.number(), 0, SEEK_END) : -1;
    if (size >= 0 && file.write(unwritten_)) return unwritten_.clear();
    const std::string reason = system_error_text();
    if (size >= 0) std::ignore = ftruncate(file.number(), size);
    LOG_IF(WARNING, !std::exchange(has_warned_, true)) << fmt::format(
        "Cannot write {}: {}. Training goes on, and so do the attempts", path_.string(), reason);
  }

 private:
  const Path path_;
  std::string unwritten_;
  bool has_warned_ = false;
};

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

Recorder::Recorder(const Path& folder) : lock_(folder / ".lock") {
  prepare_to_write(folder / kMetricsFile);
  if (!poll_until(1, [&] { return lock_.try_lock(); }))
    fail("a job that still runs ({}) records in {}", lock_.holder(), folder.string());
}

Recorder::~Recorder() { finish(); }

void Recorder::open(Opening opening) {
  thread_ = std::thread([this, opening = std::move(opening)] {
    try {
      run(opening);
    } catch (const std::exception& error) {
      LOG(WARNING) << "The run is not recorded: " << error.what();
    }
    has_finished_ = true;
  });
}

void Recorder::add(Metrics metrics) {
  if (has_finished_) return;
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(metrics));
}

std::vector<Metrics> Recorder::take_queued() {
  std::unique_lock lock(mutex_);
  while (!has_news_.wait_for(lock, kBetweenWrites, [&] { return is_finishing_; })) {
    if (!queued_.empty()) break;
  }
  return std::exchange(queued_, {});
}

void Recorder::run(const Opening& opening) {
  GrowingFile events(open_run_folder(opening));
  GrowingFile lines(opening.folder / kMetricsFile);
  const double before = thread_seconds();
  for (bool is_last = false; !is_last;) {
    const std::vector<Metrics> news = take_queued();
    is_last = news.empty();
    for (const Metrics& metrics : news) {
      lines.add(to_text(metrics));
      events.add(to_event(metrics));
    }
    lines.write();
    events.write();
  }
  busy_seconds_ = thread_seconds() - before;
}

double Recorder::finish() {
  if (!thread_.joinable()) return busy_seconds_;
  {
    const std::lock_guard lock(mutex_);
    is_finishing_ = true;
  }
  has_news_.notify_one();
  poll_until(INFINITY, [&] {
    note_progress();
    return has_finished_.load();
  });
  thread_.join();
  return busy_seconds_;
}

}  // namespace learner::runs
