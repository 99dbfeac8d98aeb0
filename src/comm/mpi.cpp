#include "comm/mpi.hpp"

#include <array>

#include "base/error.hpp"

namespace learner::mpi {

std::mutex& turn() {
  static std::mutex mutex;
  return mutex;
}

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail<MachineError>("{} failed: {}", call, text.data());
}

Comm::Comm(Span span) {
  if (span == Span::all_ranks) {
    check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_), "MPI_Comm_dup");
  } else {
    check(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm_),
          "MPI_Comm_split_type");
  }
  check(MPI_Comm_rank(comm_, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(comm_, &size_), "MPI_Comm_size");
}

Comm::~Comm() { MPI_Comm_free(&comm_); }

}  // namespace learner::mpi
