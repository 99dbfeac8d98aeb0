// A program with an MPI of its own, for test/cli/test_library.py.
//
//   guest SOLVER starts|leaves|single sound|fails

#include <mpi.h>

#include <iostream>
#include <learner/learner.hpp>
#include <string>

namespace {

void train(const char* file, bool has_bad_label) {
  const learner::Context context(
      {.device = "cpu", .threads = 1, .quiet = true, .stall_timeout = 20});
  learner::Solver solver(context, file);
  learner::Net net = solver.net();
  const auto rank = static_cast<float>(context.rank());
  net.set_input("x", {{1, 2}, {1, rank}});
  net.set_input("label", {{1}, {has_bad_label && context.rank() == 1 ? 9 : rank}});
  solver.step(3);
  std::cout << "weight " + std::to_string(net.parameter("fc", 0).values.at(1)) + "\n";
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string start = argv[2];
  int level = 0;
  if (start != "leaves")
    MPI_Init_thread(nullptr, nullptr, start == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                    &level);
  try {
    train(argv[1], std::string(argv[3]) == "fails");
    train(argv[1], false);
  } catch (const learner::Error& error) {
    std::cout << std::string("caught ") + error.what() + "\n";
  }
  int ranks = 1;
  MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  std::cout << "alive " + std::to_string(ranks) + "\n" << std::flush;
  MPI_Barrier(MPI_COMM_WORLD);
  if (start != "leaves") MPI_Finalize();
}
