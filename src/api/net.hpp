#pragma once

#include <memory>
#include <optional>

#include "api/context.hpp"
#include "api/passes.hpp"
#include "learner/net.hpp"

namespace learner {

class Net::Implementation {
 public:
  // `owner` keeps the replica alive, and `notes` are stored with saved weights.
  Implementation(std::shared_ptr<Context::Implementation> context, std::shared_ptr<void> owner,
                 engine::Replica& replica, wire::WeightsFile notes)
      : context(std::move(context)),
        owner(std::move(owner)),
        replica(replica),
        notes(std::move(notes)) {}

  const std::shared_ptr<Context::Implementation> context;
  const std::shared_ptr<void> owner;
  engine::Replica& replica;
  const wire::WeightsFile notes;
  api::Passes passes{replica};
};

}  // namespace learner
