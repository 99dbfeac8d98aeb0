#include "cli/programs/upgrade_tool.hpp"

using namespace learner;

int main(int argc, char** argv) {
  const cli::Usage usage{"upgrade_solver_proto_text IN OUT",
                         "Writes an old solver in today's syntax.",
                         {"overwrite"},
                         "upgrade_solver_proto_text old.prototxt new.prototxt"};
  return run_upgrade(argc, argv, usage, "SolverParameter text", [](const Path& file) {
    caffe::SolverParameter solver;
    const Origin origin = read_prototxt(file, solver, {});
    return prototxt_of(upgraded_solver(solver, origin));
  });
}
