#include "runtime/random_values.hpp"

#include <algorithm>
#include <vector>

#include "base/random.hpp"
#include "ops/values.hpp"

namespace learner {

void fill_with_random_values(Device& device, const Arguments::Operand& operand, Index count) {
  constexpr Index kPeriod = 65521;  // A prime, so that no two rows of a tensor are alike.
  const Index drawn = std::min(count, kPeriod);
  std::vector<std::byte> block(drawn * size_of(operand.type));
  const ops::Out values(Arguments::Operand{block.data(), operand.type});
  const Random random(count);
  for (Index i = 0; i < drawn; ++i)
    ops::store(values + i, (static_cast<float>(random.below(i, 255)) - 127) / 128);
  auto* data = static_cast<std::byte*>(operand.data);
  device.copy(StreamId::compute, data, block.data(), block.size());
  const std::size_t bytes = count * size_of(operand.type);
  for (std::size_t done = block.size(); done < bytes; done *= 2)
    device.copy(StreamId::compute, data + done, data, std::min(done, bytes - done));
}

}  // namespace learner
