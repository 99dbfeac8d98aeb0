#include "cli/memory.hpp"

#include "base/text.hpp"
#include "cli/flags.hpp"

DEFINE_string(memory_limit, "", "a rank's device memory, as in 16GiB; the default is what is free");
DEFINE_int64(lms, 0,
             "only tensors of this many KB or more go to the host; -1 turns the memory pass off");
DEFINE_double(lms_frac, 0, "the memory pass starts above this share of the memory, and aims at it");

namespace learner::cli {

MemoryWish memory_wish() {
  if (FLAGS_lms < -1)
    fail<UsageError>("--lms is {}; give a size in KB, or -1 for no memory pass", FLAGS_lms);
  if (!(FLAGS_lms_frac >= 0 && FLAGS_lms_frac <= 1))
    fail<UsageError>("--lms_frac is {:g}; it must be from 0 to 1", FLAGS_lms_frac);

  const bool is_on = FLAGS_lms >= 0;
  // 0 is IBM's default, which sets no threshold.
  MemoryWish wish{
      .share = FLAGS_lms_frac > 0 ? FLAGS_lms_frac : 1,
      .slices = is_on,
      .recomputes = is_on,
      .least_offloaded_bytes = 1024 * std::min<Index>(FLAGS_lms, Budget::kUnlimited / 1024)};
  if (!is_given("memory_limit")) return wish;
  wish.limit = parse_bytes(FLAGS_memory_limit);
  if (wish.limit.value_or(0) < 1) {
    fail<UsageError>(
        "--memory_limit is \"{}\"; give a size of up to 1024TiB, such as 16GiB or 500MB",
        FLAGS_memory_limit);
  }
  return wish;
}

}  // namespace learner::cli
