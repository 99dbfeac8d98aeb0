#pragma once

namespace learner {

// After a job has failed, mpirun and its daemons wait a quarter of an hour for a host that is cut
// off. This leaves a process that kills the one that started this rank, if it is still there in
// `seconds`. Any other parent is left alone.
void end_launcher_within(double seconds);

}  // namespace learner
