#pragma once

#include <optional>
#include <string>

namespace learner::distributed {

// Notices from the ranks to the `learner` that started their mpirun. It may be on another host with
// other disks, so notices travel as lines of standard error, which it filters out.

// Holds the word that marks a notice. Each job has its own, so no user's text can be mistaken for a
// notice.
constexpr const char* kNoticeVariable = "LEARNER_NOTICE_MARK";

enum class Notice {
  started,        // The ranks have connected, and watch each other.
  training,       // All ranks take signals as requests.
  has_snapshot,   // The run has a snapshot under its prefix.
  has_none,       // It has no usable snapshot after all, because each is damaged.
  not_retryable,  // The failure that follows would repeat in a retry.
  ending,         // The ranks exit now, because of a failure.
  progress_line,  // Its text is the progress line.
};

// Where the launcher has put this process, as far as that is known before MPI starts.
struct LaunchedPlace {
  int rank, size;
  int rank_on_host, ranks_on_host;
};
LaunchedPlace launched_place();

// Whether a `learner` started this job's mpirun.
bool is_supervised();

// Does nothing in a job that was started in another way.
void send_notice(Notice notice, std::string_view text = "");

struct HeardNotice {
  Notice notice;
  std::string text;
};

// Takes the first notice out of `log`.
std::optional<HeardNotice> extract_notice(std::string& log, const std::string& mark);

// After a job has failed, mpirun and its daemons wait a quarter of an hour for a host that is cut
// off. This starts a helper process that kills this rank's launcher if that is still running after
// `seconds`. Any other parent is left alone.
void end_launcher_within(double seconds);

// Whether /dev/shm has the small size that containers give it by default.
bool has_little_shared_memory();

// Sets the variables that Open MPI needs to work within a container's limits, unless the user has
// set them. Call it before MPI starts.
void adapt_to_container();

}  // namespace learner::distributed
