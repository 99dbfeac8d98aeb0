#pragma once

// Calls from Python into the library, which is for one thread at a time.

#include <pybind11/pybind11.h>

#include <memory>
#include <mutex>
#include <string>

#include "base/owned.hpp"

namespace learner::python {

namespace py = pybind11;

// While one exists, this thread has the library, and other Python threads run. A thread never waits
// for the library while it holds the interpreter, because a Python layer would need that.
class InLibrary : Immovable {
 public:
  InLibrary() : turn_(mutex()) {}

  // For a forked process, in which the thread that had the library is gone.
  static void forget_turn() { new (&mutex()) std::recursive_mutex; }

 private:
  static std::recursive_mutex& mutex() {
    static auto& only = *new std::recursive_mutex;  // Threads may outlive the statics.
    return only;
  }

  py::gil_scoped_release release_;
  std::lock_guard<std::recursive_mutex> turn_;
};

// A pointer for Python's objects, the last of which lets go of the library's in its turn.
template <class T>
std::shared_ptr<T> held_by_python(std::shared_ptr<T> object) {
  T* const pointer = object.get();
  return {pointer, [object = std::move(object)](T* /*pointer*/) mutable {
            const InLibrary turn;
            object.reset();
          }};
}

// Names and messages may hold any bytes of a user's file.
inline py::str to_text(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
}

}  // namespace learner::python
