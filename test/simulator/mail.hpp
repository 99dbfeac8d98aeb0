#pragma once

#include <mpi.h>

#include <deque>
#include <string>

#include "base/owned.hpp"

namespace learner::simulator {

// Some messages of any length, to and from other processes. Those with one peer and tag keep their
// order. They go over MPI_COMM_WORLD, of which the program itself uses only copies.
class Mail : Immovable {
 public:
  void send(int process, int tag, std::string bytes);
  // The message is there once `poll` is true.
  const std::string& expect(int process, int tag);

  // Whether all have been sent and received.
  bool poll();

 private:
  struct Message {
    bool is_outgoing;
    int process, tag;
    std::string bytes = {};
    bool has_started = false;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  static void try_to_start(Message& message);

  std::deque<Message> messages_;
};

int process_count();

}  // namespace learner::simulator
