#pragma once

// What signals do to `learner`.

namespace learner::cli {

// Those that never end a training rank. It comes before all else, for the sake of early ones.
void handle_snapshot_signals();

// SIGINT and SIGTERM. Until this call they end a job at once, which has nothing to lose yet.
void handle_stop_signals();

// For the process that starts mpirun. A job that does not train has nothing to save.
void handle_launcher_signals(bool trains);

}  // namespace learner::cli
