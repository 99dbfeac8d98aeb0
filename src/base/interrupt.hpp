#pragma once

namespace learner {

// From now on the first SIGINT, SIGTERM or SIGHUP only makes check_interrupt throw, so that
// destructors remove what is half written. A second one ends the process.
void defer_interrupts();

void check_interrupt();

}  // namespace learner
