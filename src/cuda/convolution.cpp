#include "cuda/convolution.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace learner::cuda {
namespace {

using Form = ops::Convolution::Form;

constexpr std::array<std::int64_t, 3> kTensorIds{'x', 'w', 'y'};
// The most that cuDNN's engines ask for. Every tensor here has more.
constexpr std::int64_t kByteAlignment = 16;

// Each direction has its own names for the same attributes.
struct OperationNames {
  cudnnBackendDescriptorType_t kind;
  Descriptor::Name x, w, y, window, alpha, beta;
};

// In the order of Convolution::Direction.
constexpr std::array<OperationNames, 3> kOperations{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

// One spatial axis becomes an image of one row, for which cuDNN has the most engines.
Form at_least_2d(Form form) {
  if (form.x.size() > 3) return form;
  for (Shape* shape : {&form.x, &form.w, &form.y}) shape->insert(shape->begin() + 2, 1);
  form.window.stride.insert(form.window.stride.begin(), 1);
  form.window.dilation.insert(form.window.dilation.begin(), 1);
  form.window.pad.insert(form.window.pad.begin(), 0);
  return form;
}

bool is_allowed(cudnnBackendNumericalNote_t note, const Settings& settings) {
  // On fp32 tensors, tensor cores mean TF32.
  if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) return settings.precision != Precision::fp32;
  if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) return !settings.deterministic;
  return note != CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS &&
         note != CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION;
}

template <class Note>
std::vector<Note> read_notes(const Descriptor& engine, Descriptor::Name name, Descriptor::Type type,
                             std::int64_t capacity) {
  std::vector<Note> notes(capacity);
  notes.resize(std::min(engine.read(name, type, notes.data(), capacity), capacity));
  return notes;
}

// Such engines take seconds each to start, and a host without a GPU cannot check them.
bool is_compiled_at_run_time(const Descriptor& engine) {
  const auto notes = read_notes<cudnnBackendBehaviorNote_t>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                            CUDNN_TYPE_BEHAVIOR_NOTE,
                                                            CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
}

}  // namespace

ConvolutionPlan::ConvolutionPlan(const Form& form, PlanningGpu gpu, const Settings& settings,
                                 std::size_t workspace_limit)
    : gpu_(std::move(gpu)) {
  if (const auto* json = std::get_if<std::string>(&gpu_)) {
    Descriptor& described = make(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    described.set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json->data(),
                  std::ssize(*json));
    described.finalize();
    described_gpu_ = &described;
  }
  const Descriptor& graph = make_graph(at_least_2d(form));
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (Descriptor& configuration : candidates(graph, mode)) {
      if (adopt(configuration, settings, workspace_limit)) return;
    }
  }
  fail("cuDNN {} has no engine on this GPU for the {} within {} of workspace", cudnnGetVersion(),
       to_string(form), format_bytes(workspace_limit));
}

const Descriptor& ConvolutionPlan::make_tensor(std::int64_t id, const Shape& shape) {
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Descriptor& tensor = make(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &type);
  tensor.set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape);
  tensor.set(CUDNN_ATTR_TENSOR_STRIDES, channels_last_strides(shape));
  tensor.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, kByteAlignment);
  tensor.finalize();
  return tensor;
}

// cuDNN finds the groups from the channels of x and w.
const Descriptor& ConvolutionPlan::make_window(const ops::ConvolutionWindow& window) {
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  Descriptor& described = make(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  described.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::int64_t{std::ssize(window.stride)});
  described.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &type);
  described.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode);
  described.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, window.pad);
  described.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, window.pad);
  described.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, window.stride);
  described.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, window.dilation);
  described.finalize();
  return described;
}

const Descriptor& ConvolutionPlan::make_graph(const Form& form) {
  const OperationNames& names = kOperations.at(static_cast<std::size_t>(form.direction));
  Descriptor& operation = make(names.kind);
  operation.set(names.x, make_tensor(kTensorIds[0], form.x));
  operation.set(names.w, make_tensor(kTensorIds[1], form.w));
  operation.set(names.y, make_tensor(kTensorIds[2], form.y));
  operation.set(names.window, make_window(form.window));
  operation.set(names.alpha, 1.0F);
  operation.set(names.beta, 0.0F);
  operation.finalize();

  Descriptor& graph = make(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  if (const auto* handle = std::get_if<cudnnHandle_t>(&gpu_)) {
    graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle);
  }
  graph.finalize();
  return graph;
}

std::vector<Descriptor> ConvolutionPlan::candidates(const Descriptor& graph,
                                                    cudnnBackendHeurMode_t mode) {
  Descriptor& heuristic = make(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &mode);
  if (described_gpu_ != nullptr) heuristic.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *described_gpu_);
  std::vector<Descriptor> configurations;
  if (!heuristic.try_finalize()) return configurations;

  const auto read_results = [&](std::vector<cudnnBackendDescriptor_t>& into) {
    return heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, into.data(),
                          std::ssize(into));
  };
  std::vector<cudnnBackendDescriptor_t> handles;
  for (std::int64_t left = read_results(handles); left > 0; --left) {
    handles.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).get());
  }
  // The second answer can be shorter than the first.
  const std::int64_t filled = handles.empty() ? 0 : read_results(handles);
  while (std::ssize(configurations) > filled) configurations.pop_back();
  return configurations;
}

bool ConvolutionPlan::adopt(Descriptor& configuration, const Settings& settings,
                            std::size_t workspace_limit) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t engine_handle = engine.get();
  configuration.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &engine_handle, 1);
  notes_ = read_notes<cudnnBackendNumericalNote_t>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                   CUDNN_TYPE_NUMERICAL_NOTE,
                                                   CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  if (is_compiled_at_run_time(engine) ||
      !std::ranges::all_of(notes_, [&](auto note) { return is_allowed(note, settings); })) {
    return false;
  }

  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
  if (const auto* handle = std::get_if<cudnnHandle_t>(&gpu_)) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle);
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *described_gpu_);
  }
  if (!plan.try_finalize()) return false;
  std::int64_t workspace = 0;
  plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &workspace, 1);
  workspace_bytes_ = workspace;
  if (workspace_bytes_ > workspace_limit) return false;
  parts_.push_back(std::move(configuration));
  plan_ = std::move(plan);
  return true;
}

bool ConvolutionPlan::has_note(cudnnBackendNumericalNote_t note) const {
  return std::ranges::count(notes_, note) > 0;
}

void ConvolutionPlan::bind(const ops::Convolution::Operands& operands, void* workspace) {
  const std::array<void*, 3> pointers{operands.x, operands.w, operands.y};
  Descriptor& pack = addresses_.emplace(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers.data(),
           pointers.size());
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, kTensorIds);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &workspace);
  pack.finalize();
}

void ConvolutionPlan::execute() const {
  check(cudnnBackendExecute(std::get<cudnnHandle_t>(gpu_), plan_->get(), addresses_.value().get()),
        "cudnnBackendExecute");
}

std::string describe_for_cudnn(int ordinal) {
  Descriptor gpu(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
  const std::int32_t id = ordinal;
  gpu.set(CUDNN_ATTR_DEVICEPROP_DEVICE_ID, CUDNN_TYPE_INT32, &id);
  gpu.finalize();
  std::string json(gpu.read(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, nullptr, 0),
                   '\0');
  gpu.read(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, json.data(),
           std::ssize(json));
  return json.substr(0, json.find('\0'));
}

}  // namespace learner::cuda
