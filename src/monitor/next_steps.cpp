#include "monitor/next_steps.hpp"

#include <glog/logging.h>

#include "base/text.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::monitor {

void NextSteps::finish() {
  const std::optional<train::Snapshots::Result> result = snapshots_.result();
  if (!result || solver_.was_interrupted()) return;
  if (const std::optional<wire::Score>& score = result->score) {
    LOG(INFO) << fmt::format("The best {} is {:g}, from iteration {}", score->output(),
                             score->value(), score->iteration());
  }
  const auto suggest = [](const char* purpose, const std::vector<std::string>& words) {
    LOG(INFO) << fmt::format("To {}: {}", purpose,
                             printable(distributed::launch::quote_for_shell(words)));
  };
  const caffe::NetGraph& net = solver_.replica().model.nets.back().net;
  const caffe::SolverParameter& param = solver_.param();
  const bool is_in_file = net.origin.file() != solver_.spec().origin.file();
  if (is_in_file && !net.data.empty() && net.data.front().images) {
    // The folder of a job has a net for this purpose. Any other deploy.prototxt may be another's.
    const Path deploy = net.origin.file().parent_path() / "deploy.prototxt";
    std::error_code error;
    const std::string model = param.paths_from_file() && std::filesystem::exists(deploy, error)
                                  ? deploy
                                  : net.origin.file();
    suggest("predict", {"learner", "predict", "--model", model, "--weights", result->weights,
                        "--images", "FOLDER"});
    suggest("export", {"learner", "export", "--model", model, "--weights", result->weights,
                       "--output", Path(result->weights).replace_extension(".onnx")});
  }
  if (!run_folder_.empty()) suggest("see the report", {"learner", "report", run_folder_});
}

}  // namespace learner::monitor
