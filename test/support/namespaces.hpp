#pragma once

// Tests use the names of all these folders without their namespaces.

namespace learner {

namespace backend {}
namespace caffe {}
namespace compiler {}
namespace data {}
namespace distributed {}
namespace engine {}
namespace train {}
namespace monitor {}

namespace testing {

using namespace backend;
using namespace learner::caffe;
using namespace compiler;
using namespace data;
using namespace distributed;
using namespace engine;
using namespace monitor;
using namespace train;

}  // namespace testing
}  // namespace learner
