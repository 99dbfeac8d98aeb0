#include "base/liveness.hpp"

#include <atomic>

namespace learner {
namespace {

std::atomic<bool> has_progressed = false;
std::atomic<int> waits = 0;
std::atomic<int> unsaved = 0;

}  // namespace

void note_progress() { has_progressed.store(true, std::memory_order_relaxed); }

WaitingForRanks::WaitingForRanks() {
  note_progress();
  ++waits;
}

WaitingForRanks::~WaitingForRanks() {
  --waits;
  note_progress();
}

bool UnsavedWork::exists() { return unsaved > 0; }
UnsavedWork::UnsavedWork() { ++unsaved; }
UnsavedWork::~UnsavedWork() { --unsaved; }

Activity take_activity() {
  if (has_progressed.exchange(false)) return Activity::working;
  return waits > 0 ? Activity::waiting : Activity::still;
}

}  // namespace learner
