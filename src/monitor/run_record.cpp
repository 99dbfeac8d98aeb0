#include "monitor/run_record.hpp"

#include <array>
#include <ctime>

#include "backend/cpu/convolution.hpp"
#include "backend/cuda/cuda.hpp"
#include "base/text.hpp"
#include "caffe/format/prototxt.hpp"
#include "data/image/processing.hpp"
#include "distributed/comm/world.hpp"
#include "monitor/start_log.hpp"

namespace learner::monitor {
namespace {

// A name may be relative to the file that gives it, and the run's record is in another folder.
std::string as_found(const std::string& name, const caffe::Origin& origin) {
  try {
    return find_named_path(name, origin.file(), "the file");
  } catch (const Error&) {
    return name;  // Then this start did not read it.
  }
}

void settle_inputs(caffe::LayerParameter& param, const caffe::Origin& origin) {
  const auto settle = [&](std::string* name) { *name = as_found(*name, origin); };
  if (const std::optional<caffe::DataSpec> data = caffe::data_spec(param)) {
    google::protobuf::Message& fields = caffe::source_message(param);
    fields.GetReflection()->SetString(&fields, fields.GetDescriptor()->FindFieldByName("source"),
                                      as_found(data->source, origin));
  }
  if (param.image_data_param().has_root_folder())
    settle(param.mutable_image_data_param()->mutable_root_folder());

  if (param.infogain_loss_param().has_source())
    settle(param.mutable_infogain_loss_param()->mutable_source());
  if (param.transform_param().has_mean_file())
    settle(param.mutable_transform_param()->mutable_mean_file());
}

std::vector<std::string> first_weights(const caffe::SolverSpec& solver, const JobInfo& job) {
  if (!job.weights.empty()) return {job.weights.begin(), job.weights.end()};
  std::vector<std::string> files;
  for (const std::string& names : solver.param.weights()) {
    for (const std::string& name : split(names, ','))
      files.push_back(as_found(std::string(trim(name)), solver.origin));
  }
  return files;
}

std::string text_of(const caffe::NetSpec& spec) {
  caffe::NetParameter net;
  net.set_name(spec.name);
  if (spec.settings.force_backward()) net.set_force_backward(true);
  for (const caffe::LayerSpec& layer : spec.layers) {
    caffe::LayerParameter& param = *net.add_layer() = layer.param;
    param.clear_include();
    param.clear_exclude();
    settle_inputs(param, layer.origin);
  }
  return caffe::prototxt_of(net);
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

}  // namespace

std::map<std::string, std::string> versions() {
  std::map<std::string, std::string> all{{"learner", LEARNER_VERSION},
                                         {"CUDA", backend::cuda::library_versions()},
                                         {"MPI", distributed::World::library_version()},
                                         {"oneDNN", backend::cpu::onednn_version()},
                                         {"OpenCV", data::opencv_version()}};
  for (const std::string& entry : split(LEARNER_LIBRARIES, ',')) {
    const std::size_t equals = entry.find('=');
    if (equals + 1 < entry.size()) all[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  return all;
}

Path run_folder_of(const caffe::SolverSpec& solver, const JobInfo& job, bool is_trial) {
  return job.run_dir.value_or(caffe::snapshot_prefix(solver) + (is_trial ? "_trial_run" : "_run"));
}

Opening describe_run(const engine::Replica& replica, const caffe::SolverSpec& solver,
                     const JobInfo& job, int step) {
  const std::vector<caffe::NetSpec>& nets = replica.model.specs;
  std::error_code error;
  Start start{.time = utc_now(),
              .step = step,
              .command = job.command,
              .folder = std::filesystem::current_path(error),
              .seed = replica.seed,
              .versions = versions(),
              .kernels = replica.device.kernel_identity(),
              .hardware = {}};
  for (const distributed::RankPlacement& placement : job.placements)
    start.hardware.push_back({placement.host, placement.processors, placement.device});
  const engine::CompiledNet& net = replica.model.nets.front();
  Opening opening{.folder = {},
                  .description = {.net = net.net.name,
                                  .max_iter = solver.param.max_iter(),
                                  .samples_per_step =
                                      net.batch() * solver.param.iter_size() * replica.world.size(),
                                  .layers = layer_rows(net.net, replica.model.table),
                                  .starts = {start}}};
  caffe::SolverParameter param = solver.param;
  param.set_random_seed(static_cast<std::int64_t>(replica.seed));
  param.clear_weights();
  for (const std::string& file : first_weights(solver, job)) param.add_weights(file);
  for (const char* field : {"net", "net_param", "train_net_param", "test_net", "test_net_param",
                            "test_state", "paths_from_file", "batch_is_global"})
    param.GetReflection()->ClearField(&param, param.GetDescriptor()->FindFieldByName(field));
  const auto resolve = [&](const std::string& name, const std::string& text) {
    opening.resolved[name] = text;
    return resolved_file_name(name);
  };
  param.set_train_net(resolve("train_net", text_of(nets.front())));
  for (std::size_t i = 1; i < nets.size(); ++i)
    param.add_test_net(resolve(fmt::format("test_net_{}", i - 1), text_of(nets[i])));
  resolve("solver", caffe::prototxt_of(param));
  return opening;
}

}  // namespace learner::monitor
