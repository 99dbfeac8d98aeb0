#include "simulator/collectives.hpp"

#include <array>
#include <cstring>

#include "simulator/mail.hpp"
#include "simulator/rules.hpp"

namespace learner::simulator {
namespace {

using Kind = Operation::Kind;

constexpr std::size_t kHeadBytes = 64;

std::string head_of(Operation operation, Kind kind) {
  operation.kind = kind;
  return fmt::format("{:<{}}",
                     fmt::format("{} of {} {}", operation.call(), operation.count,
                                 operation.type == ncclFloat ? "floats" : "bytes"),
                     kHeadBytes);
}

std::byte* source_of(const Operation& operation) {
  return operation.clique->gpu.reach(operation.from, operation.bytes(),
                                     operation.type == ncclFloat ? 4 : 1, operation.call(),
                                     "the buffer to send");
}

std::size_t result_bytes(const Operation& operation) {
  return operation.bytes() * (operation.kind == Kind::all_gather ? operation.clique->size() : 1);
}

std::byte* result_of(const Operation& operation) {
  return operation.clique->gpu.reach(operation.to, result_bytes(operation),
                                     operation.type == ncclFloat ? 4 : 1, operation.call(),
                                     "the buffer to receive in");
}

bool is_all_zero(std::string_view bytes) {
  return bytes.empty() || (bytes[0] == 0 && bytes.starts_with(bytes.substr(1)));
}

void take(const Operation& operation, int rank, const std::string& answer) {
  const Kind kind = operation.kind;
  const Kind counterpart =
      operation.is_collective() ? kind : (kind == Kind::send ? Kind::receive : Kind::send);
  const auto trimmed = [](const std::string& head) { return head.substr(0, head.find("  ")); };
  require(answer.starts_with(head_of(operation, counterpart)), operation.call(),
          "the ranks disagree: rank {} is in {}, and rank {} in {}", operation.clique->rank,
          trimmed(head_of(operation, kind)), rank, trimmed(answer));
  if (kind == Kind::send) return;
  const char* values = answer.data() + kHeadBytes;
  const std::size_t bytes = operation.bytes();
  std::byte* result = result_of(operation);
  const bool is_zero = answer.size() == kHeadBytes;
  if (kind == Kind::all_reduce && rank > 0) {
    for (std::size_t i = 0; !is_zero && i < operation.count; ++i)
      reinterpret_cast<float*>(result)[i] += reinterpret_cast<const float*>(values)[i];
  } else {
    if (kind == Kind::all_gather) result += rank * bytes;
    is_zero ? std::memset(result, 0, bytes) : std::memcpy(result, values, bytes);
  }
}

// A group under way.
class Flight : Immovable {
 public:
  explicit Flight(std::vector<Operation> group) : group_(std::move(group)) {
    for (const Operation& operation : group_) start(operation);
  }

  bool poll() {
    if (!mail_.poll()) return false;
    for (const Answer& answer : answers_) take(answer.operation, answer.rank, answer.bytes);
    return true;
  }

 private:
  struct Answer {
    const Operation& operation;
    int rank;
    const std::string& bytes;
  };

  // A send also waits for its receiver, as a large one does in NCCL.
  void start(const Operation& operation) {
    const Clique& clique = *operation.clique;
    require(!clique.is_destroyed, operation.call(), "its communicator has been destroyed");
    std::string own = head_of(operation, operation.kind);
    if (operation.kind != Kind::receive) {
      const std::string_view values(reinterpret_cast<const char*>(source_of(operation)),
                                    operation.bytes());
      // Zeros are left out, because every job starts by sending many of them to connect its ranks.
      if (!is_all_zero(values)) own.append(values);
    }
    const auto tag = [&](Kind of_readiness) {
      return clique.tag(operation.kind == of_readiness ? Clique::kReadiness : Clique::kData);
    };
    for (int rank = 0; rank < clique.size(); ++rank) {
      if (!operation.is_collective() && rank != operation.peer) continue;
      mail_.send(clique.processes[rank], tag(Kind::receive), own);
      answers_.push_back({operation, rank, mail_.expect(clique.processes[rank], tag(Kind::send))});
    }
  }

  const std::vector<Operation> group_;
  Mail mail_;
  std::vector<Answer> answers_;
};

}  // namespace

const char* Operation::call() const {
  constexpr std::array kCalls{"ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"};
  return kCalls.at(static_cast<std::size_t>(kind));
}

std::size_t Operation::bytes() const { return count * (type == ncclFloat ? sizeof(float) : 1); }

void Operation::check() const {
  require(type == ncclFloat || (type == ncclUint8 && kind != Kind::all_reduce), call(),
          "the type is not simulated");
  require(is_collective() || (peer >= 0 && peer < clique->size()), call(), "there is no rank {}",
          peer);
  if (kind != Kind::receive) source_of(*this);
  if (kind != Kind::send) result_of(*this);
  if (!is_collective() || !overlap(from, bytes(), to, result_bytes(*this))) return;
  const std::size_t own_place = kind == Kind::all_gather ? clique->rank * bytes() : 0;
  require(from == static_cast<const std::byte*>(to) + own_place, call(),
          "the buffers overlap, but not as those of an operation in place");
}

Work work_of(const std::vector<Operation>& group) {
  for (const Operation& receive : group) {
    for (const Operation& other : group) {
      if (receive.kind != Kind::receive || &other == &receive) continue;
      const void* used = other.kind == Kind::receive ? other.to : other.from;
      require(!overlap(receive.to, receive.bytes(), used, other.bytes()), receive.call(),
              "its buffer overlaps that of an {} of the same group", other.call());
    }
  }
  // Each copy of the work has a flight of its own.
  return [group, flight = std::shared_ptr<Flight>()]() mutable {
    if (group.front().clique->is_aborted) {
      // MPI may still use its buffers.
      static auto& abandoned = *new std::vector<std::shared_ptr<Flight>>;
      abandoned.push_back(flight);
      return true;
    }
    if (!flight) flight = std::make_shared<Flight>(group);
    return flight->poll();
  };
}

}  // namespace learner::simulator
