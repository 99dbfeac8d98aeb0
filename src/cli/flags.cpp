#include "cli/flags.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

DEFINE_string(solver, "", "the solver prototxt");
DEFINE_string(model, "", "the net prototxt");
DEFINE_string(weights, "", "a .caffemodel, or several with commas between them; later ones win");
DEFINE_string(snapshot, "", "a .solverstate to resume from");
DEFINE_string(set, "", "solver fields that replace the file's, as in 'max_iter: 100 base_lr: 0.1'");
DEFINE_string(device, "auto", "auto, cpu or cuda; it wins over --gpu and solver_mode");
DEFINE_string(gpu, "", "the first GPU on each host, a list with one for each rank there, or all");
DEFINE_string(precision, "", "fp32 or tf32; the default is tf32 on a GPU and fp32 on a CPU");
DEFINE_bool(deterministic, false, "on a GPU, use only algorithms that repeat bit for bit");
DEFINE_int32(threads, 0, "compute threads of a CPU rank; the default is its share of the cores");
DEFINE_int32(batch_size, 0, "the batch of each rank, in place of the net's");
DEFINE_int32(iterations, 0, "how many batches to run");
DEFINE_int32(stall_timeout, 600, "seconds to wait for another rank before ending the job (600)");
DEFINE_string(input_shape, "", "CxHxW: random images in place of the databases");
DEFINE_string(phase, "", "TRAIN or TEST");
DEFINE_int32(level, 0, "the net's level");
DEFINE_string(stage, "", "the net's stages, with commas between them");
DEFINE_string(sigint_effect, "stop", "what SIGINT does: stop (the default), snapshot or none");
DEFINE_string(sighup_effect, "snapshot", "what SIGHUP does: snapshot (the default), stop or none");
DEFINE_bool(json, false, "print one JSON object");

namespace learner::cli {
namespace {

caffe::Phase chosen_phase(caffe::Phase usual) {
  if (FLAGS_phase.empty()) return usual;
  return choice("phase", FLAGS_phase, {"TRAIN", "TEST"}) == 0 ? caffe::TRAIN : caffe::TEST;
}

Shape input_shape() {
  Shape shape;
  for (const std::string& size : split(FLAGS_input_shape, 'x')) {
    shape.push_back(parse_integer(size).value_or(0));
  }
  if (shape.size() != 3 || std::ranges::min(shape) < 1) {
    fail<UsageError>("--input_shape is \"{}\"; give CxHxW, such as 3x224x224", FLAGS_input_shape);
  }
  return shape;
}

}  // namespace

bool is_given(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

const std::string& required(const char* flag, const std::string& value) {
  if (value.empty()) fail<UsageError>("--{} is required; see --help", flag);
  return value;
}

std::optional<int> positive(const char* flag, int value) {
  if (!is_given(flag)) return std::nullopt;
  if (value < 1) fail<UsageError>("--{} is {}; it must be at least 1", flag, value);
  return value;
}

std::size_t choice(const char* flag, const std::string& value,
                   const std::vector<std::string>& choices) {
  const auto found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    fail<UsageError>("--{} is \"{}\"; it must be one of {}", flag, value, fmt::join(choices, ", "));
  }
  return found - choices.begin();
}

std::vector<Path> weights_files() {
  std::vector<Path> files;
  for (const std::string& name : split(FLAGS_weights, ',')) files.emplace_back(trim(name));
  return files;
}

void override_state(caffe::NetState& state) {
  if (is_given("level")) state.set_level(FLAGS_level);
  for (const std::string& stage : split(FLAGS_stage, ',')) state.add_stage(stage);
}

ChosenNet chosen_net(caffe::Phase usual_phase) {
  caffe::NetState state;
  state.set_phase(chosen_phase(usual_phase));
  override_state(state);
  ChosenNet net{select_layers(read_net(required("model", FLAGS_model)), state.phase(), state),
                database_opener()};
  if (const auto batch = positive("batch_size", FLAGS_batch_size)) set_batch_size(net.spec, *batch);
  if (is_given("input_shape")) net.open_source = replace_data_with_random(net.spec, input_shape());
  return net;
}

CompileOptions assumed_step(int ranks) {
  if (chosen_phase(caffe::TRAIN) == caffe::TEST) return {};
  return {.training = Training{.rule = {.momentum = 0.9F, .weight_decay = 5e-4F}, .ranks = ranks}};
}

}  // namespace learner::cli
