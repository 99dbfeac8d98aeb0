#include "caffe/format/solver_spec.hpp"

#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "caffe/format/dialect.hpp"
#include "caffe/format/prototxt.hpp"

namespace learner::caffe {
namespace {

// A field that counts steps, and the one that counts epochs instead.
using Twins = std::pair<std::string, std::string>;
const std::array<Twins, 6> kEpochFields{{{"max_iter", "epochs"},
                                         {"test_interval", "test_epochs"},
                                         {"snapshot", "snapshot_epochs"},
                                         {"warmup_iter", "warmup_epochs"},
                                         {"stepsize", "stepsize_epochs"},
                                         {"stepvalue", "stepvalue_epochs"}}};

const google::protobuf::FieldDescriptor* solver_field(const std::string& name) {
  return caffe::SolverParameter::descriptor()->FindFieldByName(name);
}

bool has_field(const caffe::SolverParameter& param, const std::string& name) {
  const google::protobuf::Reflection& reflection = *caffe::SolverParameter::GetReflection();
  const auto* field = solver_field(name);
  return field->is_repeated() ? reflection.FieldSize(param, field) > 0
                              : reflection.HasField(param, field);
}

void apply_overrides(SolverSpec& solver, const std::string& text) {
  caffe::SolverParameter overrides;
  parse_prototxt(text, "--set", overrides);
  const google::protobuf::Reflection& reflection = *caffe::SolverParameter::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(overrides, &fields);
  for (const auto* field : fields) {
    // Merging alone would append to a repeated field.
    reflection.ClearField(&solver.param, field);
    solver.origin.mark_overridden(std::string(field->name()));
  }
  for (const auto& [steps, epochs] : kEpochFields) {
    if (has_field(overrides, steps)) reflection.ClearField(&solver.param, solver_field(epochs));
    if (has_field(overrides, epochs)) reflection.ClearField(&solver.param, solver_field(steps));
  }
  solver.param.MergeFrom(overrides);
}

void settle_type(SolverSpec& solver) {
  auto& [param, origin] = solver;
  param = upgraded_solver(param, origin);
  const std::string& type = param.type();
  if (std::ranges::count(kSolverTypes, type) == 0)
    origin.fail("type", "type is \"{}\"; it must be one of {}", type,
                fmt::join(kSolverTypes, ", "));
  if (type == "SGD" || type == "Nesterov") return;
  const auto check_decay = [&](const std::string& field, float value) {
    if (!(value >= 0 && value < 1))
      solver.origin.fail(field, "{} is {:g}; it must be at least 0 and below 1", field, value);
  };
  check_decay("momentum", param.momentum());
  check_decay("momentum2", param.momentum2());
  check_decay("rms_decay", param.rms_decay());
  if ((type == "AdaGrad" || type == "RMSProp") && param.momentum() != 0)
    origin.fail("momentum", "{} does not use momentum; remove that field", type);
  if (!(param.delta() > 0))
    origin.fail("delta", "delta is {:g}; it must be above 0", param.delta());
  if (param.larc_turbo())
    origin.fail("larc_turbo", "larc_turbo needs the momentum buffer of the SGD or Nesterov solver");
}

void check_values(const SolverSpec& solver) {
  const caffe::SolverParameter& param = solver.param;
  const auto at_least = [&](const std::string& field, double value, int least) {
    if (!std::isfinite(value) || value < least) {
      solver.origin.fail(field, "{} is {:g}; it must be at least {}", field, value, least);
    }
  };
  at_least("base_lr", param.base_lr(), 0);
  at_least("momentum", param.momentum(), 0);
  at_least("weight_decay", param.weight_decay(), 0);
  at_least("max_iter", param.max_iter(), 0);
  at_least("iter_size", param.iter_size(), 1);
  at_least("average_loss", param.average_loss(), 1);
  at_least("display", param.display(), 0);
  at_least("snapshot", param.snapshot(), 0);
  at_least("snapshot_keep", param.snapshot_keep(), 0);
  at_least("snapshot_minutes", param.snapshot_minutes(), 0);
  at_least("test_interval", param.test_interval(), 0);
  at_least("rampup_interval", param.rampup_interval(), 0);
  at_least("rampup_lr", param.rampup_lr(), 0);
  at_least("warmup_iter", param.warmup_iter(), 0);
  at_least("warmup_start_lr", param.warmup_start_lr(), 0);
  at_least("min_lr", param.min_lr(), 0);
  at_least("larc_eta", param.larc_eta(), 0);
  at_least("local_gw_ratio", param.local_gw_ratio(), 0);
  at_least("max_momentum", param.max_momentum(), 0);
  at_least("momentum_power", param.momentum_power(), 0);
  for (const int batches : param.test_iter()) at_least("test_iter", batches, 0);
  if (!(param.max_damaged() >= 0 && param.max_damaged() <= 0.5F))
    solver.origin.fail("max_damaged", "max_damaged is {:g}; it must be a fraction from 0 to 0.5",
                       param.max_damaged());
  if (param.regularization_type() != "L1" && param.regularization_type() != "L2") {
    solver.origin.fail("regularization_type", "regularization_type is \"{}\"; use \"L2\" or \"L1\"",
                       param.regularization_type());
  }
  const int nets = static_cast<int>(param.has_net()) + static_cast<int>(param.has_net_param()) +
                   static_cast<int>(param.has_train_net()) +
                   static_cast<int>(param.has_train_net_param());
  if (nets != 1) {
    solver.origin.fail("net",
                       "a solver needs exactly one of net, net_param, train_net and "
                       "train_net_param; this one has {}",
                       nets);
  }
}

void check_epoch_fields(const SolverSpec& solver) {
  constexpr double kMostEpochs = 1e9;
  const auto& [param, origin] = solver;
  for (const auto& [steps, epochs] : kEpochFields) {
    if (!has_field(param, epochs)) continue;
    if (has_field(param, steps)) origin.fail(epochs, "give {} or {}, not both", steps, epochs);
    std::vector<double> values(param.stepvalue_epochs().begin(), param.stepvalue_epochs().end());
    if (!solver_field(epochs)->is_repeated())
      values = {caffe::SolverParameter::GetReflection()->GetDouble(param, solver_field(epochs))};
    for (const double value : values) {
      if (!(value >= 0 && value <= kMostEpochs))
        origin.fail(epochs, "{} is {:g}; it must be from 0 to {:g}", epochs, value, kMostEpochs);
    }
  }
}

void check_recipe_fields(const SolverSpec& solver) {
  const auto& [param, origin] = solver;
  if (!(param.layer_decay() > 0 && param.layer_decay() <= 1))
    origin.fail("layer_decay", "layer_decay is {:g}; it must be above 0 and at most 1",
                param.layer_decay());
  if (!(param.average_decay() >= 0 && param.average_decay() < 1)) {
    origin.fail("average_decay", "average_decay is {:g}; it must be at least 0 and below 1",
                param.average_decay());
  }
  if (!(param.min_improvement() >= 0))
    origin.fail("min_improvement", "min_improvement is {:g}; it must be at least 0",
                param.min_improvement());
  if (param.plateau_patience() == 0)
    origin.fail("plateau_patience", "plateau_patience must be at least 1");
  if (watches_tests(param) && param.snapshot_best().empty()) {
    origin.fail(param.stop_patience() > 0 ? "stop_patience" : "lr_policy",
                "it needs snapshot_best, to name the test output that it watches");
  }
  const bool has_trust = param.larc() || param.local_lr_auto();
  if (has_trust && (param.type() == "LAMB" || param.layer_decay() != 1)) {
    origin.fail(
        param.larc() ? "larc" : "local_lr_auto",
        "it sets each blob's learning rate, so it cannot be combined with LAMB or layer_decay");
  }
}

void check_large_batch_fields(const SolverSpec& solver) {
  const auto& [param, origin] = solver;
  if (param.rampup_interval() > 0 && (param.warmup_iter() > 0 || param.warmup_epochs() > 0)) {
    const char* field = param.has_warmup_iter() ? "warmup_iter" : "warmup_epochs";
    origin.fail(field, "{} and rampup_interval both set a warm-up; keep one", field);
  }
  if (param.larc() && param.local_lr_auto()) {
    origin.fail("larc", "larc and local_lr_auto both set each blob's learning rate; keep one");
  }
  if (param.larc_policy() != "scale" && param.larc_policy() != "clip") {
    origin.fail("larc_policy", "larc_policy is \"{}\"; use \"scale\" or \"clip\"",
                param.larc_policy());
  }
  if (const std::string& policy = param.momentum_policy();
      policy != "fixed" && policy != "poly" && policy != "opt") {
    origin.fail("momentum_policy", "momentum_policy is \"{}\"; use \"fixed\", \"poly\" or \"opt\"",
                policy);
  }
}

// The SSD fork's solver says how a test's detections are scored.
void apply_eval_fields(const SolverSpec& solver, std::vector<NetSpec>& nets) {
  const auto& [param, origin] = solver;
  if (param.eval_type() != "classification" && param.eval_type() != "detection") {
    origin.fail("eval_type",
                R"(eval_type "{}" is not supported; use "classification" or "detection")",
                param.eval_type());
  }
  for (NetSpec& net : nets) {
    for (LayerSpec& layer : net.layers) {
      if (layer.type().inherit != nullptr) layer.type().inherit(layer.param, param);
    }
  }
}

NetFile named_net(const SolverSpec& solver, const std::string& field, const std::string& name) {
  return read_net(solver.origin.find(field, name, "the net"), solver.origin.files());
}

NetFile main_net(const SolverSpec& solver) {
  const auto& [param, origin] = solver;
  if (param.has_net()) return named_net(solver, "net", param.net());
  if (param.has_train_net()) return named_net(solver, "train_net", param.train_net());
  if (param.has_net_param()) return {param.net_param(), origin.child("net_param")};
  return {param.train_net_param(), origin.child("train_net_param")};
}

// Caffe runs no tests without a test_iter, so its solvers may name data that was never made.
bool has_own_test_data(const SolverSpec& solver) {
  if (!solver.param.has_net() && !solver.param.has_net_param()) return false;
  const auto& states = solver.param.test_state();
  const NetSpec net =
      select_layers(main_net(solver), caffe::TEST, states.empty() ? NetState() : states[0]);
  const auto source = std::ranges::find(net.layers, Role::source, &LayerSpec::role);
  const bool has_data =
      source != net.layers.end() && source->param.include_size() + source->param.exclude_size() > 0;
  if (solver.param.has_test_epochs() && !has_data)
    solver.origin.fail("test_epochs",
                       "test_epochs needs a data layer for the TEST phase, or a test_iter");
  if (!has_data || solver.param.has_test_epochs()) return has_data;
  try {
    source->origin.find("", data_spec(source->param)->source, "its data");
    return true;
  } catch (const Error& error) {
    LOG(WARNING) << "There will be no tests: " << error.what();
    return false;
  }
}

}  // namespace

SolverSpec read_solver(const Path& file, const std::string& overrides, const JobFiles& files) {
  SolverSpec solver;
  const std::string text = read_prototxt_text(file, files);
  try {
    solver.origin = parse_prototxt(text, file, solver.param, files);
  } catch (const Error&) {
    refuse_other_kind(text, file, FileKind::solver);
    throw;
  }
  if (solver.param.paths_from_file()) {
    const std::vector<std::string> names =
        split(fmt::format("{}", fmt::join(solver.param.weights(), ",")), ',');
    solver.param.clear_weights();
    for (const std::string& name : names) solver.param.add_weights(std::string(trim(name)));
    anchor_paths(solver.param, file);
  }
  apply_overrides(solver, overrides);
  settle_type(solver);
  check_values(solver);
  check_epoch_fields(solver);
  check_recipe_fields(solver);
  check_large_batch_fields(solver);
  return solver;
}

NetSpec train_net(const SolverSpec& solver) {
  NetSpec net = select_layers(main_net(solver), caffe::TRAIN, solver.param.train_state());
  if (solver.param.debug_info()) net.settings.set_debug_info(true);
  set_rate_factors(solver, net);
  return net;
}

std::vector<NetSpec> test_nets(const SolverSpec& solver) {
  const auto& [param, origin] = solver;
  std::vector<NetFile> files;
  files.reserve(param.test_iter_size());
  for (int i = 0; i < param.test_net_param_size(); ++i) {
    files.push_back({param.test_net_param(i), origin.child(indexed("test_net_param", i))});
  }
  for (int i = 0; i < param.test_net_size(); ++i) {
    files.push_back(named_net(solver, indexed("test_net", i), param.test_net(i)));
  }
  while ((param.has_net() || param.has_net_param()) && std::ssize(files) < param.test_iter_size()) {
    files.push_back(main_net(solver));
  }
  if (param.test_iter().empty()) {
    if (files.empty() && has_test_times(param) && has_own_test_data(solver))
      files.push_back(main_net(solver));
  } else if (std::ssize(files) != param.test_iter_size()) {
    origin.fail("test_iter", "there are {} test nets and {} test_iter values; give one for each",
                files.size(), param.test_iter_size());
  }
  if (!param.test_state().empty() && param.test_state_size() != std::ssize(files)) {
    origin.fail("test_state", "there are {} test nets and {} test_state values; give one for each",
                files.size(), param.test_state_size());
  }
  std::vector<NetSpec> nets;
  nets.reserve(files.size());
  for (int i = 0; i < std::ssize(files); ++i) {
    const caffe::NetState state =
        param.test_state().empty() ? caffe::NetState() : param.test_state(i);
    nets.push_back(select_layers(files[i], caffe::TEST, state));
  }
  if (!nets.empty()) apply_eval_fields(solver, nets);
  return nets;
}

std::optional<int> test_batches(const caffe::SolverParameter& param, std::size_t test_net) {
  if (param.test_iter().empty()) return std::nullopt;
  return param.test_iter(static_cast<int>(test_net));
}

std::string snapshot_prefix(const SolverSpec& solver) {
  std::string prefix = solver.param.snapshot_prefix();
  const Path& file = solver.origin.file();
  if (prefix.empty()) return Path(file).replace_extension();
  std::error_code error;
  if (prefix.ends_with('/') || std::filesystem::is_directory(prefix, error)) {
    return prefix / file.stem();
  }
  return prefix;
}

}  // namespace learner::caffe
