#include "data/stand_ins.hpp"

#include <glog/logging.h>

#include <algorithm>

#include "base/error.hpp"

namespace learner {
namespace {

// The limit is judged from a fixed set of records. A count of those met would differ by rank.
constexpr Index kSurveyedRecords = 400;
constexpr Index kRecordsForEachDamaged = 10;
constexpr int kMostAttempts = 64;
constexpr std::uint64_t kSampleRange = std::uint64_t{1} << 40;
constexpr std::size_t kMostNamed = 100;
constexpr std::size_t kMostRecent = 1 << 14;

bool is_damaged(const Source& source, Index record) {
  try {
    if (const Record content = source.read(record); content.picture) content.picture->decode_all();
    return false;
  } catch (const MachineError&) {
    throw;  // An outage says nothing of the record.
  } catch (const Error&) {
    return true;
  }
}

void check_limit(const Source& source, const std::string& complaint) {
  const std::vector<Index> surveyed = spread_sample(source.size(), kSurveyedRecords);
  const Index damaged =
      std::ranges::count_if(surveyed, [&](Index record) { return is_damaged(source, record); });
  if (damaged * kRecordsForEachDamaged <= std::ssize(surveyed)) return;
  fail("{}. Of {} records that were tried, {} cannot be read, and at most 1 in {} is skipped",
       complaint, surveyed.size(), damaged, kRecordsForEachDamaged);
}

}  // namespace

void StandIns::fill(const Feed& failed, Index sample, Index row, std::byte* buffer) {
  // Among batches of different sizes, nothing says which rows belong together.
  if (std::ranges::count(feeds_, failed.batch, &Feed::batch) < std::ssize(feeds_)) {
    return failed.write_sample(sample, failed.order.records(sample, 1).front(), row, buffer);
  }
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const Index other =
        attempt == 0 ? sample : static_cast<Index>(Random(sample).below(attempt, kSampleRange));
    const auto writes = [&](const Feed& feed) { return try_write(feed, other, row, buffer); };
    if (!std::ranges::all_of(feeds_, writes)) continue;
    const std::lock_guard lock(mutex_);
    recent_[sample] = other;
    if (recent_.size() > kMostRecent) recent_.erase(recent_.begin());
    return;
  }
  fail("{}: {} records in a row are damaged", failed.where, kMostAttempts);
}

Index StandIns::sample_for(Index sample) const {
  const std::lock_guard lock(mutex_);
  const auto found = recent_.find(sample);
  return found == recent_.end() ? sample : found->second;
}

bool StandIns::try_write(const Feed& feed, Index sample, Index row, std::byte* buffer) {
  const Index record = feed.order.records(sample, 1).front();
  try {
    feed.write_sample(sample, record, row, buffer);
    return true;
  } catch (const Error& error) {
    if (!is_damaged(*feed.source, record)) throw;
    accept_damage(feed, record, error.what());
    return false;
  }
}

void StandIns::accept_damage(const Feed& feed, Index record, const std::string& complaint) {
  const std::lock_guard lock(mutex_);
  auto& [named, skips, next_survey] = damage_[feed.source.get()];
  if (skips + 1 >= next_survey) {
    check_limit(*feed.source, complaint);
    next_survey = std::max(2 * next_survey, kSurveyedRecords / kRecordsForEachDamaged);
  }
  ++skips;
  if (named.size() == kMostNamed || !named.insert(record).second) return;
  // As an error, because the other ranks log nothing less.
  LOG(ERROR) << fmt::format("{}. It is skipped, and another record takes its place{}", complaint,
                            named.size() == kMostNamed ? "; further ones are not named" : "");
}

}  // namespace learner
