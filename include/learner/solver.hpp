#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "learner/net.hpp"

namespace learner {

struct SolverOptions {
  // .caffemodel files to start from, instead of the solver's own.
  std::vector<std::filesystem::path> weights = {};
  // A .solverstate to resume from, or "auto" for the newest snapshot if there is one.
  std::filesystem::path snapshot = {};
  // Fields that replace the file's, as in "max_iter: 100 base_lr: 0.1".
  std::string overrides = {};
};

// Trains a net as `learner train` does, with its tests, snapshots, log and run folder. Copies refer
// to the same solver. Under mpirun the ranks train one model, and all must make the same calls.
class Solver {
 public:
  Solver(const Context& context, const std::filesystem::path& prototxt,
         const SolverOptions& options = {});

  // Takes `count` steps, and returns the loss as the log would show it for the last one.
  double step(int count = 1);
  // Trains until max_iter, and takes the last snapshot and test. No step may follow.
  void solve();
  // Takes a snapshot, and returns when it is on the disk.
  void snapshot();

  int iteration() const;

  // The training net. It shares its inputs and parameters with the training steps. Its own passes
  // read the data layers' records from the start, so they do not affect the order of the training
  // data.
  Net net() const;

  class Implementation;

 private:
  std::shared_ptr<Implementation> implementation_;
};

}  // namespace learner
