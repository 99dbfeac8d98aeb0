#pragma once

#include "distributed/comm/mpi.hpp"
#include "distributed/comm/shared_memory.hpp"

namespace learner::distributed {

// Private to this folder.

// Within a host, a receiver reads each message where it lies in the sender's memory. MPI carries
// only its place, and the answer that it has been read. Where a receiver cannot reach that memory,
// and between hosts, MPI carries the message itself.
class HostCommunicator : public Communicator {
 public:
  explicit HostCommunicator(World& world) : world_(world), messages_(world) {}

  void transfer(const compiler::Routes& routes, const std::byte* from, std::byte* to) override;
  void add(const compiler::Routes& routes, const std::byte* from, std::byte* to) override;

 private:
  using Take = void (*)(const std::byte* message, std::size_t bytes, std::byte* to);

  bool is_near(int rank) const;
  void deliver(const compiler::Routes& routes, const std::byte* from, std::byte* to, Take take);
  // Sends one value to the peer of each of `sends`, and receives one from the peer of each of
  // `receives`.
  template <class T>
  void exchange(const std::vector<compiler::Routes::Message>& sends, const std::vector<T>& sent,
                const std::vector<compiler::Routes::Message>& receives, std::vector<T>& received);

  World& world_;
  MpiCommunicator messages_;
  NeighbourMemory neighbours_;
  // These outlive a wait that throws.
  std::vector<SharedPlace> own_places_, places_;
  std::vector<char> own_answers_, answers_;
  std::vector<std::byte> inbox_;
};

}  // namespace learner::distributed
