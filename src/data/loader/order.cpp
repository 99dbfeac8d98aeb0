#include "data/loader/order.hpp"

#include "base/random.hpp"

namespace learner::data {

Order::Order(const std::vector<Index>& groups, std::optional<Random> shuffle, Index skipped)
    : shuffle_(shuffle), skipped_(skipped) {
  for (const Index size : groups) starts_.push_back(starts_.back() + size);
}

Order Order::in_streams(Index records, Index streams) {
  Order order({records});
  order.streams_ = std::max<Index>(streams, 1);
  return order;
}

Order Order::balanced(std::vector<std::vector<Index>> classes, const Random& shuffle) {
  Order order({}, shuffle);
  order.classes_ = std::move(classes);
  return order;
}

Index Order::balanced_record(Index sample) const {
  const Index count = std::ssize(classes_);
  const Index round = sample / count;
  const Index label = Permutation(count, shuffle_->fork(0).fork(round))[sample % count];
  const Index size = std::ssize(classes_[label]);
  return classes_[label]
                 [Permutation(size, shuffle_->fork(1 + label).fork(round / size))[round % size]];
}

std::vector<Index> Order::records(Index first, Index count) const {
  const Index size = starts_.back();
  const Index groups = std::ssize(starts_) - 1;
  std::vector<Index> records;
  records.reserve(count);
  while (std::ssize(records) < count) {
    const Index sample = skipped_ + first + std::ssize(records);
    if (!classes_.empty()) {
      records.push_back(balanced_record(sample));
      continue;
    }
    const Index stream = sample % streams_;
    const Index start = stream * (size / streams_) + std::min(stream, size % streams_);
    Index position = (start + sample / streams_) % size;
    if (!shuffle_) {
      records.push_back(position);
      continue;
    }
    const Random epoch = shuffle_->fork(sample / size);
    const Permutation group_order(groups, epoch.fork(0));
    for (Index turn = 0; turn < groups && std::ssize(records) < count; ++turn) {
      const Index group = group_order[turn];
      const Index group_size = starts_[group + 1] - starts_[group];
      const Permutation within(group_size, epoch.fork(1 + group));
      for (; position < group_size && std::ssize(records) < count; ++position) {
        records.push_back(starts_[group] + within[position]);
      }
      position -= group_size;
    }
  }
  return records;
}

}  // namespace learner::data
