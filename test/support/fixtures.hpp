#pragma once

#include <map>
#include <string>
#include <vector>

#include "backend/cuda/cuda.hpp"
#include "support/namespaces.hpp"
#include "train/solver.hpp"

namespace learner::testing {

// The ranks that this test program was started on.
World& world();

// Says why the running test, or a part of it, cannot run here. The program lists these at its end.
void note_skipped(const std::string& reason);

// Without one, it notes that the test is skipped.
bool has_gpu();
// This rank's, or null. In learner_tests_simulated it is the simulated one.
std::unique_ptr<Device> open_gpu(const cuda::Settings& settings);
bool is_simulated(const Device& gpu);

// A folder that goes with the object. Each rank has its own.
class Scratch : Immovable {
 public:
  Scratch();
  ~Scratch();

  Path operator/(const std::string& name) const { return folder_ / name; }
  Path write(const std::string& name, const std::string& text) const;

 private:
  Path folder_;
};

// Record i has label i % 5 and seeded random bytes.
void write_database(const Path& path, Index records, const Shape& shape);

// A solver for a small net with most kinds of layer, random crops and dropout, with its database.
// With `batch_norm`, the samples of a batch affect each other.
SolverSpec write_job(const Scratch& scratch, bool batch_norm, const std::string& overrides = "");

// All parameters and then all optimizer state, as one list.
std::vector<float> state_values(const Replica& replica);

// Trains to the end with the usual observers.
void solve(train::Solver& solver, const train::SolverOptions& options);

// The state after `steps` steps, with tests and snapshots. Every `timing_interval` steps, one is
// traced.
std::vector<float> train_steps(Device& device, const SolverSpec& solver, int steps,
                               const train::SolverOptions& options = {}, int timing_interval = 0);

std::uint64_t hash_of(const std::vector<float>& values);

// The distance of two lists, relative to the size of the second.
double relative_distance(const std::vector<float>& got, const std::vector<float>& want);

NetSpec net_from_text(const std::string& text, caffe::Phase phase = caffe::TRAIN);

// Rank 0's view of a topology such as "2x2x1", with the hosts' ranks in blocks.
DataParallelConfig parallel_over(const std::string& grid, const ExchangeOptions& options = {});

// This test program's ranks, as if each of them were on host `rank % hosts`.
DataParallelConfig on_pretend_hosts(int hosts, const ExchangeOptions& options = {});

// One of models/ in the working folder, on random images. A batch of 0 keeps the file's.
struct ShippedModel {
  std::string name;
  Shape image;

  ModelSpec model_spec(const Target& target, int batch = 0, const DataParallelConfig& parallel = {},
                       caffe::Phase phase = caffe::TRAIN) const;
  std::unique_ptr<Model> compile(const Target& target, int batch = 0,
                                 const DataParallelConfig& parallel = {},
                                 caffe::Phase phase = caffe::TRAIN) const;
};
const std::vector<ShippedModel>& shipped_models();

// The other models that convolve, by name. They can be planned, but have no records to read.
std::map<std::string, ModelSpec> models_beyond_classification(const Target& target,
                                                              caffe::Phase phase, int batch = 0);

// The largest sum of the tensors and the scratch memory that a plan needs at one time.
std::size_t most_live_bytes(const Plan& plan);

// The first step of each kind and size of convolution.
std::vector<const Step*> distinct_convolutions(const Plan& plan);

// The names of a plan's ops, in order.
std::vector<std::string> op_names(const Plan& plan);

}  // namespace learner::testing
