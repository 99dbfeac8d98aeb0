#include "cpu/kernels.hpp"

#include <glog/logging.h>

#include "ops/collectives.hpp"

namespace learner::cpu {

Target target(const Settings& settings) {
  const auto scratch_bytes = [bf16 = settings.bf16](const Op& op) {
    const std::optional<ProductKernel> product = product_kernel(op, bf16);
    return product ? product->scratch_bytes : op.traits().scratch_bytes;
  };
  // A few cores, and 10-gigabit Ethernet.
  return {.scratch_bytes = scratch_bytes,
          .speeds = {.flops = 1e11,
                     .memory_bytes = 1e10,
                     .bytes_within_host = 5e9,
                     .bytes_between_hosts = 1.25e9},
          .precision = settings.precision,
          .copies_within_host = !settings.always_overlaps,
          .urgent_stream = StreamId::compute};
}

Work prepare_work(const Op& op, const Arguments& arguments, StreamId stream, World& world,
                  const Settings& settings) {
  if (const std::optional<ProductKernel> product = product_kernel(op, settings.bf16)) {
    CHECK_LE(product->scratch_bytes, arguments.scratch_bytes);
    return product->bind(arguments);
  }
  if (const auto* transfer = dynamic_cast<const ops::Transfer*>(&op)) {
    const World::Channel channel =
        stream == StreamId::compute ? World::Channel::foreground : World::Channel::background;
    return [&ranks = world.host_communicator(channel), transfer, arguments] {
      ranks.transfer(transfer->routes, arguments.in<std::byte>(0), arguments.out<std::byte>(0));
    };
  }
  return
      [run = functor_table(settings.instructions).find(op), &op, arguments] { run(op, arguments); };
}

}  // namespace learner::cpu
