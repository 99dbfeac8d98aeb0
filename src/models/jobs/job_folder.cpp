#include "models/jobs/job_folder.hpp"

#include <glog/logging.h>

#include <list>

#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "caffe/format/snapshot_files.hpp"
#include "distributed/launch/mpirun.hpp"
#include "models/nets/net_text.hpp"

namespace learner::models {

JobFolder::JobFolder(Path path, bool overwrites) : path(std::move(path)), overwrites(overwrites) {
  for (const char* name : {kNetFile, kDeployFile, kSolverFile, kStartFile, kTrainingDatabase, kValidationDatabase}) {
    const Path entry = this->path / name;
    if (!std::filesystem::exists(std::filesystem::symlink_status(entry))) {
      added_.push_back(entry);
    } else if (!overwrites) {
      fail("{} already exists; choose another folder with --output, or replace the job with --overwrite", entry.string());
    }
  }
  if (!std::filesystem::exists(this->path)) added_ = {this->path};
  prepare_folder_of(this->path / kSolverFile);
}

JobFolder::~JobFolder() {
  std::error_code error;
  for (const Path& entry : added_) std::filesystem::remove_all(entry, error);
}

void JobFolder::finish(NetDraft& net, const Texts& texts, const wire::WeightsFile& notes) {
  const std::string head = comment_text(texts.description) + fmt::format("name: {}\n", string_text(texts.name));
  const std::string body = net.layers_text();
  const std::string solver = fmt::format(
      "{}net: \"{}\"\n# The weights to start from.\nweights: \"{}\"\n"
      "# Both are in this folder, which may be moved.\npaths_from_file: true\n\n{}",
      comment_text("Trains the net beside this file: learner --solver solver.prototxt"), kNetFile, kStartFile, texts.solver);
  const std::vector<std::pair<const char*, std::string>> files{
      {kNetFile, fmt::format("{}paths_from_file: true\n\n{}\n{}\n{}", head, texts.sources, body, texts.losses)},
      {kDeployFile, fmt::format("{}\n{}\n{}{}", head, net.input_text(), body, texts.outputs)},
      {kSolverFile, solver}};
  // Nothing takes its place until all are on the disk, so an earlier job is never half replaced.
  std::list<OutputFile> outputs;
  caffe::NetParameter weights = net.take_weights();
  weights.set_name(texts.name);
  outputs.emplace_back(path / kStartFile).write(caffe::weights_bytes(weights, notes, caffe::SolverParameter::BINARYPROTO));
  for (const auto& [name, text] : files) outputs.emplace_back(path / name).write(text);
  for (OutputFile& output : outputs) output.sync();
  check_interrupt();
  for (OutputFile& output : outputs) output.commit();
  added_.clear();
  LOG(INFO) << fmt::format("Wrote the job to {}", path.string());
  LOG(INFO) << "To train: " << printable(distributed::launch::quote_for_shell({"learner", "--solver", path / kSolverFile}));
}

}  // namespace learner::models
