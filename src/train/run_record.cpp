#include "train/run_record.hpp"

#include <google/protobuf/text_format.h>

#include <array>
#include <ctime>

#include "report/net_table.hpp"

namespace learner {
namespace {

std::string text_of(const google::protobuf::Message& message) {
  std::string text;
  std::ignore = google::protobuf::TextFormat::PrintToString(message, &text);
  return text;
}

std::string text_of(const NetSpec& spec) {
  caffe::NetParameter net;
  net.set_name(spec.name);
  if (spec.settings.force_backward()) net.set_force_backward(true);
  for (const LayerSpec& layer : spec.layers) {
    caffe::LayerParameter& param = *net.add_layer() = layer.param;
    param.clear_include();
    param.clear_exclude();
  }
  return text_of(net);
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

}  // namespace

Path run_folder_of(const SolverSpec& solver, const JobFacts& job) {
  return job.run_dir.value_or(snapshot_prefix(solver) + "_run");
}

runs::Opening describe_run(const Session& session, const SolverSpec& solver,
                           const std::vector<NetSpec>& nets, const JobFacts& job, int step) {
  std::error_code error;
  runs::Start start{.time = utc_now(),
                    .step = step,
                    .command = job.command,
                    .folder = std::filesystem::current_path(error),
                    .seed = session.seed,
                    .versions = job.versions,
                    .kernels = session.device.kernel_identity(),
                    .hardware = {}};
  for (const Seat& seat : job.seats)
    start.hardware.push_back({seat.host, seat.processors, seat.device});
  const CompiledNet& net = session.model.nets.front();
  runs::Opening opening{.folder = run_folder_of(solver, job),
                        .description = {.net = net.net.name,
                                        .max_iter = solver.param.max_iter(),
                                        .samples_per_step = net.batch() * solver.param.iter_size() *
                                                            session.world.size(),
                                        .layers = layer_rows(net.net, session.model.table),
                                        .starts = {start}}};
  caffe::SolverParameter param = solver.param;
  param.set_random_seed(static_cast<std::int64_t>(session.seed));
  for (const char* field :
       {"net", "net_param", "train_net_param", "test_net", "test_net_param", "test_state"})
    param.GetReflection()->ClearField(&param, param.GetDescriptor()->FindFieldByName(field));
  const auto resolve = [&](const std::string& name, const std::string& text) {
    opening.resolved[name] = text;
    return runs::resolved_file_name(name);
  };
  param.set_train_net(resolve("train_net", text_of(nets.front())));
  for (std::size_t i = 1; i < nets.size(); ++i)
    param.add_test_net(resolve(fmt::format("test_net_{}", i - 1), text_of(nets[i])));
  resolve("solver", text_of(param));
  return opening;
}

}  // namespace learner
