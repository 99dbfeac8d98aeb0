#pragma once

#include <string>

#include "support/namespaces.hpp"

namespace learner::testing {

// The text of a net of random layers, with branches that meet again, on the database "db" of
// `write_job`. The same seed gives the same net.
std::string random_net(unsigned seed);

}  // namespace learner::testing
