#pragma once

#include "launch/process.hpp"

namespace learner::launch {

// How one run of mpirun ended.
struct Outcome {
  int status = 1;             // 0, 1 or 2.
  bool has_snapshot = false;  // The run has one under its prefix.
  bool is_final = false;      // It succeeded, was stopped, or would fail again.
};

// Has the ranks of commands that are made from now on send notices.
void ask_for_notices();

// Runs mpirun out of the terminal's reach, copies its standard error, and passes on the requests
// that signals make of this process. A job that has failed leaves no process on this host.
Outcome supervise(const CommandWords& mpirun, double stall_timeout);

// False if a signal asks to stop meanwhile.
bool pause_unless_stopped(double seconds);

}  // namespace learner::launch
