#pragma once

// The end of a process whose job has failed. No destructor runs, since any might wait for ever.

#include <functional>

namespace learner {

// `duty` will run on a thread of its own, and has a second.
void on_abort(std::function<void()> duty);

// Exits after the duties, but no sooner than `least_seconds`.
[[noreturn]] void abort_with(int status, double least_seconds = 0);

}  // namespace learner
