// The real cuDNN builds the descriptors and chooses the plans, for the described GPU in place of a
// handle's. These functions note what it is told, so that the simulation can execute its plans.

#include <algorithm>
#include <array>

#include "simulator/cudnn_graph.hpp"
#include "simulator/libraries.hpp"
#include "simulator/library_handle.hpp"

#define LEARNER_REAL(function) \
  reinterpret_cast<decltype(&(function))>(real_cudnn_function(#function))

namespace learner::simulator {
namespace {

using Handle = cudnnBackendDescriptor_t;
using Name = Described::Name;
using Type = cudnnBackendAttributeType_t;

struct Context {
  Gpu& gpu;
  cudaStream_t stream = nullptr;
};

auto& descriptors = *new std::map<Handle, std::shared_ptr<Described>>;
auto& plans = *new std::map<Handle, ExecutionPlan>;

const std::shared_ptr<Described>& described(Handle handle, std::string_view call) {
  const auto found = descriptors.find(handle);
  require(found != descriptors.end(), call, "{} is not a live descriptor", handle);
  return found->second;
}

using Contexts = LibraryHandle<Context, cudnnHandle_t>;

void check_real(cudnnStatus_t status) {
  require(status == CUDNN_STATUS_SUCCESS, "cuDNN", "the real library fails with {}",
          LEARNER_REAL(cudnnGetErrorString)(status));
}

cudnnStatus_t describe_gpu(Handle properties) {
  const std::string& json = gpu_model().json;
  return LEARNER_REAL(cudnnBackendSetAttribute)(properties,
                                                CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                CUDNN_TYPE_CHAR, std::ssize(json), json.data());
}

cudnnStatus_t plan_for_described_gpu(Handle handle, Name name) {
  static Handle properties = [] {
    Handle made = nullptr;
    check_real(
        LEARNER_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made));
    check_real(describe_gpu(made));
    check_real(LEARNER_REAL(cudnnBackendFinalize)(made));
    return made;
  }();
  return LEARNER_REAL(cudnnBackendSetAttribute)(handle, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                                &properties);
}

std::size_t size_of(Type type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  constexpr std::array kWide{CUDNN_TYPE_HANDLE, CUDNN_TYPE_INT64, CUDNN_TYPE_DOUBLE,
                             CUDNN_TYPE_VOID_PTR, CUDNN_TYPE_BACKEND_DESCRIPTOR};
  return std::ranges::count(kWide, type) > 0 ? 8 : 4;
}

struct Engine {
  std::int64_t number;
  bool uses_tensor_cores;
};

Engine engine_of(Handle configuration) {
  const auto get = LEARNER_REAL(cudnnBackendGetAttribute);
  Handle engine = nullptr;
  check_real(LEARNER_REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  std::int64_t count = 0;
  check_real(get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                 &count, &engine));
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  check_real(get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, notes.size(),
                 &count, notes.data()));
  const bool uses_tensor_cores =
      std::count(notes.begin(), notes.begin() + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
  std::int64_t number = 0;
  check_real(get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &count, &number));
  check_real(LEARNER_REAL(cudnnBackendDestroyDescriptor)(engine));
  return {number, uses_tensor_cores};
}

void note_plan(Handle handle, const Described& plan) {
  const auto& configuration = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).parts;
  require(configuration.contains(CUDNN_ATTR_ENGINE_OPERATION_GRAPH), "cudnnBackendFinalize",
          "only engines from the heuristics are simulated");
  const std::shared_ptr<Described>& graph =
      configuration.at(CUDNN_ATTR_ENGINE_OPERATION_GRAPH).front();
  std::int64_t count = 0;
  std::int64_t workspace = 0;
  check_real(LEARNER_REAL(cudnnBackendGetAttribute)(
      handle, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &count, &workspace));
  const Engine engine = engine_of(plan.value<Handle>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG));
  if (!graph->first_engine) graph->first_engine = engine.number;
  plans[handle] = {graph, static_cast<std::size_t>(workspace), engine.uses_tensor_cores,
                   graph->first_engine == engine.number && has_fault("engine")};
}

cudnnStatus_t create_descriptor(cudnnBackendDescriptorType_t kind, Handle* made) {
  const auto turn = enter();
  const cudnnStatus_t status = LEARNER_REAL(cudnnBackendCreateDescriptor)(kind, made);
  if (status == CUDNN_STATUS_SUCCESS)
    descriptors[*made] = std::make_shared<Described>(Described{kind});
  return status;
}

cudnnStatus_t destroy_descriptor(Handle handle) {
  const auto turn = enter();
  described(handle, "cudnnBackendDestroyDescriptor");
  descriptors.erase(handle);
  plans.erase(handle);
  return LEARNER_REAL(cudnnBackendDestroyDescriptor)(handle);
}

cudnnStatus_t set_attribute(Handle handle, Name name, Type type, std::int64_t count,
                            const void* values) {
  constexpr const char* kCall = "cudnnBackendSetAttribute";
  const auto turn = enter();
  Described& descriptor = *described(handle, kCall);
  descriptor.values[name].assign(static_cast<const char*>(values), count * size_of(type));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    descriptor.parts[name].clear();
    for (Handle part : descriptor.list<Handle>(name))
      descriptor.parts[name].push_back(described(part, kCall));
  }
  if (type == CUDNN_TYPE_HANDLE) Contexts::context(descriptor.value<cudnnHandle_t>(name), kCall);
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
    return plan_for_described_gpu(handle, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  if (name == CUDNN_ATTR_DEVICEPROP_DEVICE_ID) return describe_gpu(handle);
  if (name == CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH &&
      descriptor.part(name).values.contains(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)) {
    check_real(plan_for_described_gpu(handle, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP));
  }
  return LEARNER_REAL(cudnnBackendSetAttribute)(handle, name, type, count, values);
}

cudnnStatus_t get_attribute(Handle handle, Name name, Type type, std::int64_t capacity,
                            std::int64_t* count, void* values) {
  constexpr const char* kCall = "cudnnBackendGetAttribute";
  const auto turn = enter();
  const Described& descriptor = *described(handle, kCall);
  const cudnnStatus_t status =
      LEARNER_REAL(cudnnBackendGetAttribute)(handle, name, type, capacity, count, values);
  if (status != CUDNN_STATUS_SUCCESS || name != CUDNN_ATTR_ENGINEHEUR_RESULTS) return status;
  for (std::int64_t i = 0; i < std::min(capacity, *count); ++i) {
    described(static_cast<Handle*>(values)[i], kCall)->parts[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] =
        descriptor.parts.at(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  }
  return status;
}

cudnnStatus_t finalize(Handle handle) {
  const auto turn = enter();
  Described& descriptor = *described(handle, "cudnnBackendFinalize");
  const cudnnStatus_t status = LEARNER_REAL(cudnnBackendFinalize)(handle);
  descriptor.is_final = status == CUDNN_STATUS_SUCCESS;
  if (descriptor.is_final && descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    note_plan(handle, descriptor);
  return status;
}

cudnnStatus_t execute(cudnnHandle_t handle, Handle plan, Handle variant_pack) {
  constexpr const char* kCall = "cudnnBackendExecute";
  const auto turn = enter();
  const Context& context = Contexts::context(handle, kCall);
  const Described& pack = *described(variant_pack, kCall);
  require(plans.contains(plan), kCall, "{} is not a finalized plan", plan);
  require(pack.kind == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR && pack.is_final, kCall,
          "{} is not a finalized variant pack", variant_pack);
  own_stream(context.stream, kCall).run_later(kCall, bind_plan(plans[plan], pack, context.gpu));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t create(cudnnHandle_t* made) {
  *made = Contexts::create("cudnnCreate");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t destroy(cudnnHandle_t handle) {
  Contexts::destroy(handle, "cudnnDestroy");
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t set_stream(cudnnHandle_t handle, cudaStream_t stream) {
  const auto turn = enter();
  own_stream(stream, "cudnnSetStream");
  Contexts::context(handle, "cudnnSetStream").stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

std::size_t version() { return LEARNER_REAL(cudnnGetVersion)(); }

const char* error_string(cudnnStatus_t status) { return LEARNER_REAL(cudnnGetErrorString)(status); }

}  // namespace

Functions cudnn_functions() {
  return {LEARNER_STAND_IN(cudnnGetVersion, version),
          LEARNER_STAND_IN(cudnnGetErrorString, error_string),
          LEARNER_STAND_IN(cudnnCreate, create),
          LEARNER_STAND_IN(cudnnDestroy, destroy),
          LEARNER_STAND_IN(cudnnSetStream, set_stream),
          LEARNER_STAND_IN(cudnnBackendCreateDescriptor, create_descriptor),
          LEARNER_STAND_IN(cudnnBackendDestroyDescriptor, destroy_descriptor),
          LEARNER_STAND_IN(cudnnBackendSetAttribute, set_attribute),
          LEARNER_STAND_IN(cudnnBackendGetAttribute, get_attribute),
          LEARNER_STAND_IN(cudnnBackendFinalize, finalize),
          LEARNER_STAND_IN(cudnnBackendExecute, execute)};
}

}  // namespace learner::simulator
