#pragma once

#include "api/loaded_model.hpp"
#include "api/passes.hpp"
#include "learner/net.hpp"

namespace learner {

class Net::Implementation : public api::LoadedModel {
 public:
  explicit Implementation(api::LoadedModel model) : LoadedModel(std::move(model)) {}

  api::Passes passes{*replica};
};

}  // namespace learner
