#pragma once

// Calls from Python into the library, which is for one thread at a time.

#include <cxxabi.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/owned.hpp"

namespace learner::python {

namespace py = pybind11;

// Once the interpreter has ended, it unwinds any other thread that asks for it. That would abort
// the process at the next destructor, so the thread sleeps instead.
template <class Action>
void or_sleep(const Action& action) {
  try {
    action();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

// Calls back into Python from the library.
template <class Action>
void in_interpreter(const Action& action) {
  std::optional<py::gil_scoped_acquire> interpreter;
  or_sleep([&] {
    interpreter.emplace();
    action();
  });
}

// While one exists, this thread has the library, and other Python threads run. A thread never waits
// for the library while it holds the interpreter, because a Python layer would need that.
class InLibrary : Immovable {
 public:
  InLibrary() {
    const std::vector<std::shared_ptr<void>> dropped = std::exchange(shared().dropped, {});
    thread_ = PyEval_SaveThread();
    shared().mutex.lock();
  }

  ~InLibrary() {
    shared().mutex.unlock();
    or_sleep([&] { PyEval_RestoreThread(thread_); });
  }

  // Lets go of the object now, or in the next turn: any thread may collect Python's garbage, even
  // one for which a layer is waiting.
  static void drop(std::shared_ptr<void> object) {
    shared().dropped.push_back(std::move(object));
    if (const std::unique_lock turn(shared().mutex, std::try_to_lock); turn) const InLibrary now;
  }

  // Keeps daemon threads out of the library while the process ends, unless one stays in it.
  static bool take_last_turn() {
    constexpr std::chrono::seconds kPatience(60);
    const py::gil_scoped_release release;
    shared().is_ending = true;
    const bool has_turn = shared().mutex.try_lock_for(kPatience);
    shared().is_ending = !has_turn;
    return has_turn;
  }
  static bool is_ending() { return shared().is_ending; }

  // For a forked process, in which the thread that had the library is gone.
  static void forget_turn() { new (&shared().mutex) std::recursive_timed_mutex; }

 private:
  struct Shared {
    std::recursive_timed_mutex mutex;
    std::vector<std::shared_ptr<void>> dropped;  // The interpreter's lock guards it.
    std::atomic<bool> is_ending = false;
  };

  static Shared& shared() {
    static auto& only = *new Shared;  // Threads may outlive the statics.
    return only;
  }

  PyThreadState* thread_;
};

// A pointer for Python's objects, the last of which lets go of the library's.
template <class T>
std::shared_ptr<T> held_by_python(std::shared_ptr<T> object) {
  T* const pointer = object.get();
  return {pointer, [object = std::move(object)](T* /*pointer*/) mutable {
            InLibrary::drop(std::move(object));
          }};
}

// Names and messages may hold any bytes of a user's file.
inline py::str to_text(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

}  // namespace learner::python
