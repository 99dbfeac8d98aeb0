// A program that uses MPI and the library, for test/cli/test_library.py.
//
//   guest SOLVER starts|leaves|single sound|fails|differs|idles|global|retries

#include <mpi.h>

#include <chrono>
#include <csignal>
#include <iostream>
#include <learner/learner.hpp>
#include <optional>
#include <string>
#include <thread>

namespace {

std::optional<learner::Solver> kept;  // It outlives the library's handler for exit.

void say(const std::string& line) { std::cout << line + "\n" << std::flush; }

void train(const char* file, const std::string& habit) {
  const learner::Context context(
      {.device = "cpu", .threads = 1, .quiet = true, .stall_timeout = habit == "idles" ? 1. : 20});
  learner::Solver solver(context, file);
  learner::Net net = solver.net();
  if (habit == "retries") {
    for (int pass = 0; pass < 10; ++pass) {
      try {
        say("loss " + std::to_string(net.forward()));
      } catch (const learner::Error& error) {
        say(std::string("refused ") + error.what());
      }
    }
    return;
  }
  const auto rank = static_cast<float>(context.rank());
  net.set_input("x", {{1, 2}, {1, rank}});
  net.set_input("label", {{1}, {habit == "fails" && context.rank() == 1 ? 9 : rank}});
  if (habit == "differs" && context.rank() == 1) net.set_parameter("fc", 1, {1, 2});
  if (habit == "idles") std::this_thread::sleep_for(std::chrono::seconds(4));
  solver.step(3);
  say("weight " + std::to_string(net.parameter("fc", 0).values.at(1)));
  if (habit == "global") kept = solver;
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string start = argv[2];
  const std::string habit = argv[3];
#ifdef __SANITIZE_ADDRESS__
  std::signal(SIGSEGV, SIG_DFL);  // The sanitizer's handler would be taken for the library's.
#endif
  int level = 0;
  if (start != "leaves")
    MPI_Init_thread(nullptr, nullptr, start == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                    &level);
  try {
    train(argv[1], habit);
    if (habit == "sound") train(argv[1], habit);
  } catch (const learner::Error& error) {
    say(std::string("caught ") + error.what());
  }
  if (std::signal(SIGSEGV, SIG_DFL) == SIG_DFL) say("no handler");
  int ranks = 1;
  MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  say("alive " + std::to_string(ranks));
  MPI_Barrier(MPI_COMM_WORLD);
  if (start != "leaves") MPI_Finalize();
}
