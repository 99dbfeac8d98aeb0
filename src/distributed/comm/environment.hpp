#pragma once

#include <optional>
#include <string>

namespace learner::distributed {

// What ranks tell the `learner` that started their mpirun. It may be on another host with other
// disks, so notices travel as lines of standard error, which it takes out.

// Holds the word that marks a notice. Each job has its own, so no user's text can pass for one.
constexpr const char* kNoticeVariable = "LEARNER_NOTICE_MARK";

enum class Notice {
  started,        // The ranks have met, and watch each other.
  training,       // All ranks take signals as requests.
  has_snapshot,   // The run has a snapshot under its prefix.
  has_none,       // It has not after all: each is damaged.
  not_retryable,  // The failure that follows would repeat in another attempt.
  ending,         // The ranks exit now, because of a failure.
  live_line,      // Its text is for the foot of the terminal.
};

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
// off. This leaves a process that kills the one that started this rank, if it is still there in
// `seconds`. Any other parent is left alone.
void end_launcher_within(double seconds);

// Whether /dev/shm is as small as containers make it unless they are told otherwise.
bool has_little_shared_memory();

// Sets the variables, unless the user has, with which Open MPI works within a container's limits.
// It comes before MPI starts.
void adapt_to_container();

}  // namespace learner::distributed
