#include "distributed/comm/host_communicator.hpp"

#include <algorithm>
#include <cstring>

namespace learner::distributed {
namespace {

using compiler::Routes;

void copy_message(const std::byte* message, std::size_t bytes, std::byte* to) {
  std::memcpy(to, message, bytes);
}

void add_message(const std::byte* message, std::size_t bytes, std::byte* to) {
  const auto* terms = reinterpret_cast<const float*>(message);
  auto* sums = reinterpret_cast<float*>(to);
#pragma omp simd
  for (std::size_t i = 0; i < bytes / sizeof(float); ++i) sums[i] += terms[i];
}

}  // namespace

bool HostCommunicator::is_near(int rank) const {
  return world_.topology().host_of(rank) == world_.topology().host_of(world_.rank());
}

template <class T>
void HostCommunicator::exchange(const std::vector<Routes::Message>& sends,
                                const std::vector<T>& sent,
                                const std::vector<Routes::Message>& receives,
                                std::vector<T>& received) {
  const auto one_each = [](std::vector<Routes::Message> messages) {
    for (std::size_t i = 0; i < messages.size(); ++i)
      messages[i] = {messages[i].peer, i * sizeof(T), sizeof(T)};
    return messages;
  };
  received.resize(receives.size());
  messages_.transfer({one_each(sends), one_each(receives)},
                     reinterpret_cast<const std::byte*>(sent.data()),
                     reinterpret_cast<std::byte*>(received.data()));
}

void HostCommunicator::deliver(const Routes& routes, const std::byte* from, std::byte* to,
                               Take take) {
  own_places_.clear();
  for (const Routes::Message& sent : routes.sends)
    own_places_.push_back(shared_place(from + sent.offset));
  exchange(routes.sends, own_places_, routes.receives, places_);

  // Sums have a fixed order, so it reads either all its messages in place or none.
  const auto find = [&](std::size_t i) {
    return is_near(routes.receives[i].peer) ? neighbours_.find(routes.receives[i].peer, places_[i])
                                            : nullptr;
  };
  bool reads_in_place = true;
  for (std::size_t i = 0; i < places_.size(); ++i)
    reads_in_place = reads_in_place && find(i) != nullptr;
  for (std::size_t i = 0; reads_in_place && i < places_.size(); ++i)
    take(find(i), routes.receives[i].bytes, to + routes.receives[i].offset);
  own_answers_.assign(places_.size(), reads_in_place ? 1 : 0);
  exchange(routes.receives, own_answers_, routes.sends, answers_);

  Routes rest;
  for (std::size_t i = 0; i < answers_.size(); ++i) {
    if (answers_[i] == 0) rest.sends.push_back(routes.sends[i]);
  }
  std::size_t bytes = 0;
  for (std::size_t i = 0; !reads_in_place && i < places_.size();
       bytes += routes.receives[i++].bytes)
    rest.receives.push_back({routes.receives[i].peer, bytes, routes.receives[i].bytes});
  if (rest.sends.empty() && rest.receives.empty()) return;
  inbox_.resize(std::max(inbox_.size(), bytes));
  messages_.transfer(rest, from, inbox_.data());
  for (std::size_t i = 0; i < rest.receives.size(); ++i)
    take(inbox_.data() + rest.receives[i].offset, rest.receives[i].bytes,
         to + routes.receives[i].offset);
}

// A round may have both kinds of message, since a job can declare hosts that are not the real ones.
void HostCommunicator::transfer(const Routes& routes, const std::byte* from, std::byte* to) {
  Routes near;
  Routes far;
  for (const auto side : {&Routes::sends, &Routes::receives}) {
    for (const Routes::Message& message : routes.*side)
      ((is_near(message.peer) ? near : far).*side).push_back(message);
  }
  if (!far.sends.empty() || !far.receives.empty()) messages_.transfer(far, from, to);
  if (!near.sends.empty() || !near.receives.empty()) deliver(near, from, to, copy_message);
}

void HostCommunicator::add(const Routes& routes, const std::byte* from, std::byte* to) {
  deliver(routes, from, to, add_message);
}

}  // namespace learner::distributed
