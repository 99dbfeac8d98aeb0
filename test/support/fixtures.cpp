#include "support/fixtures.hpp"

#include <cmath>
#include <cstdlib>

#include "backend/cuda/cuda.hpp"
#include "base/outputs.hpp"
#include "compiler/ops/convolution.hpp"
#include "data/sources/database_writer.hpp"
#include "monitor/observers.hpp"
#include "train/testing.hpp"

namespace learner::testing {
namespace {

constexpr const char* kNet = R"(
layer { name: "data" type: "Data" top: "data" top: "label"
        transform_param { crop_size: 8 mirror: true scale: 0.01 mean_value: 128 }
        data_param { source: "db" batch_size: 6 } }
layer { name: "a" type: "Convolution" bottom: "data" top: "a"
        convolution_param { num_output: 16 kernel_size: 3 pad: 1 weight_filler { type: "xavier" } } }
layer { name: "a_relu" type: "ReLU" bottom: "a" top: "a" }
layer { name: "b" type: "Convolution" bottom: "a" top: "b"
        convolution_param { num_output: 16 kernel_size: 1 weight_filler { type: "msra" } } }
layer { name: "b_norm" type: "BatchNorm" bottom: "b" top: "b" include { stage: "batch_norm" } }
layer { name: "b_scale" type: "Scale" bottom: "b" top: "b" scale_param { bias_term: true } }
layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }
layer { name: "sum_relu" type: "ReLU" bottom: "sum" top: "sum" }
layer { name: "norm" type: "LRN" bottom: "sum" top: "norm" }
layer { name: "joined" type: "Concat" bottom: "norm" bottom: "a" top: "joined" }
layer { name: "pool" type: "Pooling" bottom: "joined" top: "pool" pooling_param { kernel_size: 3 stride: 2 } }
layer { name: "drop" type: "Dropout" bottom: "pool" top: "pool" }
layer { name: "wide" type: "InnerProduct" bottom: "pool" top: "wide"
        inner_product_param { num_output: 160 weight_filler { type: "xavier" } } }
layer { name: "scores" type: "InnerProduct" bottom: "wide" top: "scores"
        inner_product_param { num_output: 5 weight_filler { type: "gaussian" std: 0.05 } } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }
layer { name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy" }
)";

// Planning reads no record.
class OnlyFormat : public Source {
 public:
  explicit OnlyFormat(RecordFormat format) : format_(std::move(format)) {}
  Index size() const override { return 1; }
  RecordFormat format() const override { return format_; }
  Record read(Index /*number*/) const override { return {}; }
  std::string describe(Index /*number*/) const override { return ""; }
  std::uint64_t fingerprint() const override { return 0; }

 private:
  RecordFormat format_;
};

NetSpec shipped_net(const std::string& name, caffe::Phase phase, int batch) {
  NetSpec spec = select_layers(read_net(Path("models") / name / "train_val.prototxt"), phase, {});
  if (batch > 0) set_batch_size(spec, batch);
  return spec;
}

}  // namespace

bool has_gpu() {
  const cuda::VisibleGpus visible = cuda::visible_gpus();
  if (visible.gpus.empty()) note_skipped("it needs a GPU, but " + visible.why_none);
  return !visible.gpus.empty();
}

std::unique_ptr<Device> open_gpu(const cuda::Settings& settings) {
  if (!has_gpu()) return nullptr;
  const auto visible = static_cast<int>(cuda::visible_gpus().gpus.size());
  return cuda::make_device(world(), cuda::choose_gpu("0", visible, world().rank_on_host()),
                           settings);
}

bool is_simulated(const Device& gpu) {
  return gpu.description().find("(Simulated ") != std::string::npos;
}

Scratch::Scratch() {
  std::string name = std::filesystem::temp_directory_path() / "learner-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail("cannot make a folder: {}", system_error_text());
  folder_ = name;
}

Scratch::~Scratch() { std::filesystem::remove_all(folder_); }

Path Scratch::write(const std::string& name, const std::string& text) const {
  std::filesystem::create_directories((folder_ / name).parent_path());
  write_output(folder_ / name, text, Existing::renewed);
  return folder_ / name;
}

void write_database(const Path& path, Index records, const Shape& shape) {
  DatabaseWriter writer(path);
  for (Index i = 0; i < records; ++i) {
    caffe::Datum datum;
    datum.set_channels(static_cast<int>(shape[0]));
    datum.set_height(static_cast<int>(shape[1]));
    datum.set_width(static_cast<int>(shape[2]));
    datum.set_label(static_cast<int>(i % 5));
    for (Index j = 0; j < element_count(shape); ++j) {
      datum.mutable_data()->push_back(static_cast<char>(Random(i).bits(j)));
    }
    writer.add(fmt::format("{:08}", i), datum.SerializeAsString());
  }
  writer.finish();
}

SolverSpec write_job(const Scratch& scratch, bool batch_norm, const std::string& overrides) {
  if (!std::filesystem::exists(scratch / "db")) write_database(scratch / "db", 53, {3, 10, 11});
  scratch.write("net.prototxt",
                (batch_norm ? "state { stage: 'batch_norm' }" : "") + std::string(kNet));
  return read_solver(
      scratch.write("solver.prototxt",
                    "net: 'net.prototxt' base_lr: 0.01 momentum: 0.9 weight_decay: 0.001 "
                    "lr_policy: 'multistep' stepvalue: 2 gamma: 0.5 max_iter: 8 "
                    "test_iter: 3 test_interval: 3 random_seed: 5"),
      overrides);
}

std::vector<float> state_values(const Replica& replica) {
  std::vector<float> all;
  for (const State::Part part : {State::Part::weights, State::Part::history}) {
    for (ParameterId id = 0; id < replica.model.table.parameters.size(); ++id) {
      const std::vector<float> values = replica.state.read(part, id);
      all.insert(all.end(), values.begin(), values.end());
    }
  }
  return all;
}

void solve(Solver& solver, const SolverOptions& options) {
  add_usual_observers(solver, options, {});
  solver.solve();
}

std::vector<float> train_steps(Device& device, const SolverSpec& solver, int steps,
                               const SolverOptions& options, int timing_interval) {
  Solver run(world(), device, solver, options);
  run.add<TrainingLog>(timing_interval);
  run.add<Tests>();
  run.add<Snapshots>(options);
  run.open();
  for (int i = 0; i < steps; ++i) run.step();
  return state_values(run.replica());
}

std::uint64_t hash_of(const std::vector<float>& values) {
  return stable_hash({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
}

double relative_distance(const std::vector<float>& got, const std::vector<float>& want) {
  if (got.size() != want.size()) return INFINITY;
  double distance = 0;
  double size = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    distance = std::hypot(distance, got[i] - want[i]);
    size = std::hypot(size, want[i]);
  }
  return distance / size;
}

NetSpec net_from_text(const std::string& text, caffe::Phase phase) {
  return select_layers(parse_net(text, "net"), phase, {});
}

DataParallelConfig parallel_over(const std::string& grid, const ExchangeOptions& options) {
  return {Topology(parse_grid(grid)), 0, options};
}

DataParallelConfig on_pretend_hosts(int hosts, const ExchangeOptions& options) {
  std::vector<std::string> names(world().size());
  for (int rank = 0; rank < world().size(); ++rank) names[rank] = std::to_string(rank % hosts);
  return {Topology(names), world().rank(), options};
}

ModelSpec ShippedModel::model_spec(const Target& target, int batch,
                                   const DataParallelConfig& parallel, caffe::Phase phase) const {
  NetSpec spec = shipped_net(name, phase, batch);
  const OpenSource open_source = replace_data_with_random(spec, image);
  CompileOptions options;
  if (phase == caffe::TRAIN) options.training = {.parallel = parallel};
  return {{spec}, open_source, target, options};
}

std::unique_ptr<Model> ShippedModel::compile(const Target& target, int batch,
                                             const DataParallelConfig& parallel,
                                             caffe::Phase phase) const {
  return std::make_unique<Model>(model_spec(target, batch, parallel, phase));
}

// A result that takes the very place of an operand counts once.
std::size_t most_live_bytes(const Plan& plan) {
  std::map<TensorId, Access> live;
  std::map<TensorId, std::size_t> first_write;
  for (std::size_t position = plan.steps.size(); position-- > 0;) {
    for (const Access& access : plan.accesses(plan.steps[position])) {
      if (access.writes) first_write[access.tensor] = position;
    }
  }
  std::size_t peak = 0;
  for (std::size_t position = plan.steps.size(); position-- > 0;) {
    for (const Access& access : plan.accesses(plan.steps[position])) {
      if (access.region == Region::arena && access.tensor != TensorId::none)
        live.emplace(access.tensor, access);
    }
    std::map<std::size_t, std::size_t> ends;
    for (const auto& [tensor, access] : live) ends[access.begin] = access.end;
    std::size_t bytes = plan.steps[position].scratch_bytes;
    for (const auto& [begin, end] : ends) bytes += end - begin;
    peak = std::max(peak, bytes);
    std::erase_if(live, [&](const auto& entry) { return first_write[entry.first] == position; });
  }
  return peak;
}

const std::vector<ShippedModel>& shipped_models() {
  static const std::vector<ShippedModel> models{{"lenet", {1, 28, 28}},
                                                {"alexnet", {3, 227, 227}},
                                                {"resnet50", {3, 224, 224}},
                                                {"cifar10_resnet20", {3, 32, 32}}};
  return models;
}

std::map<std::string, ModelSpec> models_beyond_classification(const Target& target,
                                                              caffe::Phase phase, int batch) {
  const PixelFormat photo{3, {375, 500}};
  const std::map<std::string, RecordFormat> formats{
      {"ssd_mobilenet", {.image = photo, .fields = {}, .has_objects = true}},
      {"hrnet", {.image = photo, .fields = {}, .has_objects = true, .joints = 17}},
      {"voxelpose", {std::nullopt, {{15, 64, 64, 64}, {15, 3}}}},
      {"time_series", {std::nullopt, {{3, 168}, {1, 24}, {1, 168}}}}};
  CompileOptions options;
  if (phase == caffe::TRAIN) options.training = Training{};
  std::map<std::string, ModelSpec> model_specs;
  for (const auto& [name, format] : formats) {
    const OpenSource open = [given = format](const LayerSpec&) {
      return std::make_shared<OnlyFormat>(given);
    };
    model_specs.emplace(name, ModelSpec{{shipped_net(name, phase, batch)}, open, target, options});
  }
  return model_specs;
}

std::vector<const Step*> distinct_convolutions(const Plan& plan) {
  std::vector<const Step*> steps;
  std::vector<ops::Convolution::Params> seen;
  for (const Step& step : plan.steps) {
    const auto* convolution = step.node.as<ops::Convolution>();
    if (convolution == nullptr || std::ranges::count(seen, convolution->params) > 0) continue;
    seen.push_back(convolution->params);
    steps.push_back(&step);
  }
  return steps;
}

std::vector<std::string> op_names(const Plan& plan) {
  std::vector<std::string> names;
  names.reserve(plan.steps.size());
  for (const Step& step : plan.steps) names.push_back(step.node.op->traits().name);
  return names;
}

}  // namespace learner::testing
