// NCCL's communicators and groups, and the calls that are still in progress when they return.

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <sstream>

#include "base/files.hpp"
#include "simulator/collectives.hpp"
#include "simulator/libraries.hpp"
#include "simulator/mail.hpp"
#include "simulator/streams.hpp"

namespace learner::simulator {
namespace {

using Kind = Operation::Kind;

// What NCCL takes when it first sends to a peer, or first runs a collective with some algorithm.
// Small and large collectives have different ones.
constexpr std::size_t kPeerBytes = std::size_t{384} << 20;
constexpr std::size_t kAlgorithmBytes = std::size_t{128} << 20;
constexpr std::size_t kLeastLargeBytes = 1 << 20;
// The fault "link" strikes after that many groups.
constexpr int kGroupsBeforeFault = 12;

struct Communicator {
  std::shared_ptr<Clique> clique;
  bool is_blocking;
  const char* call_in_progress = nullptr;
  std::function<bool()> progress = {};
  Stream* stream = nullptr;
  std::map<std::string, std::size_t> connections = {};  // And their bytes.
  int splits = 0, groups = 0;
  bool is_finalized = false;
};

struct Group {
  int depth = 0;
  Communicator* communicator = nullptr;
  std::vector<Operation> operations = {};
};
thread_local Group group;

int version() { return setting("NCCL", NCCL_VERSION_CODE); }

Communicator& idle(ncclComm_t handle, const char* call) {
  Communicator& communicator = Handles<Communicator>::get(handle, call, "communicator");
  if (communicator.call_in_progress != nullptr)
    refuse(call, "{} is still in progress", communicator.call_in_progress);
  return communicator;
}

// A non-blocking call gets on only as the program asks for its state.
ncclResult_t start(Communicator& communicator, const char* call, std::function<bool()> progress) {
  if (communicator.is_blocking) {
    while (!progress()) {
      advance(unfinished());
      std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return ncclSuccess;
  }
  communicator.call_in_progress = call;
  communicator.progress = std::move(progress);
  return ncclInProgress;
}

// Tells each of the processes `own`, and gives `conclude` what each has told.
std::function<bool()> meet(const std::vector<int>& processes, int tag, const std::string& own,
                           const std::function<void(std::vector<std::istringstream>&)>& conclude) {
  const auto mail = std::make_shared<Mail>();
  std::vector<const std::string*> told;
  for (const int process : processes) {
    mail->send(process, tag, own);
    told.push_back(&mail->expect(process, tag));
  }
  return [=] {
    if (!mail->poll()) return false;
    std::vector<std::istringstream> words;
    words.reserve(told.size());
    for (const std::string* text : told) words.emplace_back(*text);
    conclude(words);
    return true;
  };
}

Communicator& make(ncclComm_t* made, const std::string& name, const ncclConfig_t* config,
                   bool is_blocking, const char* call) {
  check_is_safe_in_capture(call);
  constexpr ncclConfig_t kUsual = NCCL_CONFIG_INITIALIZER;
  require(config == nullptr || config->magic == kUsual.magic, call,
          "the configuration did not start as NCCL_CONFIG_INITIALIZER");
  if (config != nullptr && config->blocking != kUsual.blocking) is_blocking = config->blocking != 0;
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) is_blocking = *forced != '0';
  require(is_blocking || version() / 100 != 226, call,
          "the non-blocking communicators of NCCL 2.26 hang at random");
  const int context = 1 + static_cast<int>(checksum(name) % (1 << 20));
  Communicator* communicator = Handles<Communicator>::make(
      std::make_shared<Clique>(Clique{current_gpu(call), context}), is_blocking);
  *made = reinterpret_cast<ncclComm_t>(communicator);
  return *communicator;
}

ncclResult_t get_unique_id(ncclUniqueId* id) {
  static int count = 0;
  *id = {};
  fmt::format_to(id->internal, "{}-{}", getpid(), count++);
  return ncclSuccess;
}

ncclResult_t init_rank(ncclComm_t* made, int ranks, ncclUniqueId id, int rank,
                       ncclConfig_t* config) {
  static constexpr const char* kCall = "ncclCommInitRankConfig";
  const auto turn = enter();
  require(ranks == process_count(), kCall, "only a communicator of all processes is simulated");
  require(rank >= 0 && rank < ranks, kCall, "there is no rank {}", rank);
  const std::string name(id.internal, strnlen(id.internal, sizeof(id)));
  Communicator& communicator = make(made, name, config, true, kCall);
  const std::shared_ptr<Clique> clique = communicator.clique;
  clique->rank = rank;
  for (int process = 0; process < ranks; ++process) clique->processes.push_back(process);
  const auto conclude = [=](std::vector<std::istringstream>& told) {
    std::set<int> numbers;
    std::set<std::uint64_t> gpus;
    for (int process = 0; process < ranks; ++process) {
      int number = 0;
      std::uint64_t gpu = 0;
      std::string its_name;
      told[process] >> number >> gpu >> its_name;
      require(!name.empty() && its_name == name, kCall, "the ranks have not one ncclUniqueId");
      require(numbers.insert(number).second, kCall, "two processes are rank {}", number);
      require(gpus.insert(gpu).second, kCall, "rank {} shares its GPU with another", number);
      clique->processes[number] = process;
    }
  };
  const std::uint64_t gpu = identity_of(clique->gpu.number, std::getenv("NCCL_HOSTID"));
  return start(communicator, kCall,
               meet(clique->processes, 0, fmt::format("{} {} {}", rank, gpu, name), conclude));
}

// The new communicator is handed out only once the parent's call is over.
ncclResult_t split(ncclComm_t handle, int colour, int key, ncclComm_t* made, ncclConfig_t* config) {
  static constexpr const char* kCall = "ncclCommSplit";
  const auto turn = enter();
  Communicator& parent = idle(handle, kCall);
  require(colour >= NCCL_SPLIT_NOCOLOR, kCall, "the colour is {}", colour);
  const Clique whole = *parent.clique;
  const std::string name = fmt::format("{} {} {}", whole.context, parent.splits++, colour);
  *made = nullptr;
  ncclComm_t child = nullptr;
  std::shared_ptr<Clique> part;
  if (colour != NCCL_SPLIT_NOCOLOR)
    part = make(&child, name, config, parent.is_blocking, kCall).clique;
  const auto conclude = [=](std::vector<std::istringstream>& told) {
    std::set<std::pair<int, int>> members;
    for (int rank = 0; rank < whole.size(); ++rank) {
      int its_colour = 0;
      int its_key = 0;
      require(static_cast<bool>(told[rank] >> its_colour >> its_key), kCall,
              "rank {} is in another call", rank);
      if (part && its_colour == colour) members.emplace(its_key, rank);
    }
    for (const auto& [its_key, rank] : members) {
      if (rank == whole.rank) part->rank = part->size();
      part->processes.push_back(whole.processes[rank]);
    }
    *made = child;
  };
  return start(parent, kCall,
               meet(whole.processes, whole.tag(Clique::kMeeting), fmt::format("{} {}", colour, key),
                    conclude));
}

void connect(Communicator& communicator, const Operation& operation) {
  const bool is_captured = communicator.stream->is_capturing();
  const char* registers = std::getenv("NCCL_GRAPH_REGISTER");
  const bool is_exempt = operation.kind == Kind::all_reduce && operation.from == operation.to;
  require(!is_captured || is_exempt || (registers != nullptr && std::strcmp(registers, "0") == 0),
          operation.call(), "without NCCL_GRAPH_REGISTER=0, capturing it can hang all ranks");
  const std::string name =
      operation.is_collective()
          ? fmt::format("{} {}", operation.call(), operation.bytes() >= kLeastLargeBytes)
          : std::to_string(operation.peer);
  if (communicator.connections.contains(name)) return;
  require(!is_captured, operation.call(), "it would make its connections during a capture");
  const std::size_t bytes = operation.is_collective() ? kAlgorithmBytes : kPeerBytes;
  require(communicator.clique->gpu.take(bytes), operation.call(),
          "the GPU has no memory left for its connections");
  communicator.connections[name] = bytes;
}

ncclResult_t group_start() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t group_end() {
  const auto turn = enter();
  require(group.depth > 0, "ncclGroupEnd", "no group has started");
  if (--group.depth > 0 || group.operations.empty()) return ncclSuccess;
  const Group ended = std::exchange(group, {});
  Stream& stream = *ended.communicator->stream;
  const char* call = ended.operations.front().call();
  for (const Operation& operation : ended.operations) connect(*ended.communicator, operation);
  ++ended.communicator->groups;
  stream.check_is_free(call);
  stream.call_in_progress = call;
  return start(*ended.communicator, call,
               [&stream, call, work = work_of(ended.operations), is_due = false]() mutable {
                 if (!std::exchange(is_due, true)) return false;
                 stream.call_in_progress = nullptr;
                 stream.enqueue(call, work);
                 return true;
               });
}

ncclResult_t add(Operation operation, ncclComm_t handle, cudaStream_t on) {
  const auto turn = enter();
  const char* call = operation.call();
  Communicator& communicator = idle(handle, call);
  require(!communicator.is_finalized, call, "the communicator has been finalized");
  Stream& stream = stream_of(on, call);
  require(&stream.gpu == &communicator.clique->gpu, call, "the stream is on another GPU");
  require(communicator.stream == nullptr || communicator.stream == &stream, call,
          "only one stream for each communicator is simulated");
  require(group.communicator == nullptr || group.communicator == &communicator, call,
          "only one communicator in each group is simulated");
  if (operation.count == 0) return ncclSuccess;
  communicator.stream = &stream;
  operation.clique = communicator.clique;
  operation.check();
  group_start();
  group.communicator = &communicator;
  group.operations.push_back(operation);
  return group_end();
}

ncclResult_t all_reduce(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  require(reduction == ncclSum, "ncclAllReduce", "only sums are simulated");
  return add({Kind::all_reduce, {}, from, to, count, type}, handle, stream);
}

ncclResult_t all_gather(const void* from, void* to, std::size_t count, ncclDataType_t type,
                        ncclComm_t handle, cudaStream_t stream) {
  return add({Kind::all_gather, {}, from, to, count, type}, handle, stream);
}

ncclResult_t send(const void* from, std::size_t count, ncclDataType_t type, int peer,
                  ncclComm_t handle, cudaStream_t stream) {
  return add({Kind::send, {}, from, nullptr, count, type, peer}, handle, stream);
}

ncclResult_t receive(void* to, std::size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                     cudaStream_t stream) {
  return add({Kind::receive, {}, nullptr, to, count, type, peer}, handle, stream);
}

ncclResult_t get_async_error(ncclComm_t handle, ncclResult_t* state) {
  const auto turn = enter();
  auto& communicator = Handles<Communicator>::get(handle, "ncclCommGetAsyncError", "communicator");
  if (communicator.call_in_progress != nullptr && communicator.progress()) {
    communicator.call_in_progress = nullptr;
    communicator.progress = nullptr;
  }
  *state = communicator.call_in_progress != nullptr ? ncclInProgress : ncclSuccess;
  const bool is_cut_off =
      communicator.clique->rank == 1 && communicator.groups > kGroupsBeforeFault;
  if (is_cut_off && has_fault("link")) *state = ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t finalize(ncclComm_t handle) {
  constexpr const char* kCall = "ncclCommFinalize";
  const auto turn = enter();
  Communicator& communicator = idle(handle, kCall);
  require(!std::exchange(communicator.is_finalized, true), kCall, "it is called twice");
  const Clique& clique = *communicator.clique;
  return start(
      communicator, kCall,
      [all_have_come = meet(clique.processes, clique.tag(Clique::kMeeting), "", [](auto&) {})] {
        advance(unfinished());
        return unfinished().empty() && all_have_come();
      });
}

void release(Communicator& communicator) {
  for (const auto& [name, bytes] : communicator.connections)
    communicator.clique->gpu.give_back(bytes);
  communicator.clique->is_destroyed = true;
  Handles<Communicator>::destroy(communicator);
}

ncclResult_t destroy(ncclComm_t handle) {
  const auto turn = enter();
  Communicator& communicator = idle(handle, "ncclCommDestroy");
  finish(unfinished());
  // The real call would wait for ever.
  require(communicator.clique.use_count() == 1, "ncclCommDestroy",
          "a CUDA graph still holds work of the communicator");
  release(communicator);
  return ncclSuccess;
}

ncclResult_t abort(ncclComm_t handle) {
  const auto turn = enter();
  auto& communicator = Handles<Communicator>::get(handle, "ncclCommAbort", "communicator");
  communicator.clique->is_aborted = true;
  if (communicator.stream != nullptr) communicator.stream->call_in_progress = nullptr;
  // MPI may still use the buffers of a meeting.
  static auto& abandoned = *new std::vector<std::function<bool()>>;
  abandoned.push_back(communicator.progress);
  release(communicator);
  return ncclSuccess;
}

const char* error_string(ncclResult_t status) {
  return status == ncclRemoteError ? "remote process exited" : "no error";
}

const char* last_error(ncclComm_t /*handle*/) { return "The simulated link is cut"; }

ncclResult_t get_version(int* found) {
  *found = version();
  return ncclSuccess;
}

}  // namespace

Functions nccl_functions() {
  return {LEARNER_STAND_IN(ncclGetVersion, get_version),
          LEARNER_STAND_IN(ncclGetErrorString, error_string),
          LEARNER_STAND_IN(ncclGetLastError, last_error),
          LEARNER_STAND_IN(ncclGetUniqueId, get_unique_id),
          LEARNER_STAND_IN(ncclCommInitRankConfig, init_rank),
          LEARNER_STAND_IN(ncclCommSplit, split),
          LEARNER_STAND_IN(ncclCommGetAsyncError, get_async_error),
          LEARNER_STAND_IN(ncclCommFinalize, finalize),
          LEARNER_STAND_IN(ncclCommDestroy, destroy),
          LEARNER_STAND_IN(ncclCommAbort, abort),
          LEARNER_STAND_IN(ncclGroupStart, group_start),
          LEARNER_STAND_IN(ncclGroupEnd, group_end),
          LEARNER_STAND_IN(ncclAllReduce, all_reduce),
          LEARNER_STAND_IN(ncclAllGather, all_gather),
          LEARNER_STAND_IN(ncclSend, send),
          LEARNER_STAND_IN(ncclRecv, receive)};
}

}  // namespace learner::simulator
