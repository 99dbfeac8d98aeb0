#include "cli/programs/upgrade_tool.hpp"

namespace learner::cli {
namespace {

int run(int argc, char** argv) {
  const Usage usage{"upgrade_solver_proto_text IN OUT",
                    "Converts an old solver to the current syntax.",
                    {"overwrite"},
                    "upgrade_solver_proto_text old.prototxt new.prototxt"};
  return run_upgrade(argc, argv, usage, "SolverParameter text", [](const Path& file) {
    caffe::SolverParameter solver;
    const caffe::Origin origin = caffe::read_prototxt(file, solver, {});
    return caffe::prototxt_of(caffe::upgraded_solver(solver, origin));
  });
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
