#include "backend/cuda/cuda.hpp"
#include "base/error.hpp"
#include "support/catch.hpp"

namespace learner::backend::cuda {
namespace {

TEST_CASE("each rank of a host gets its own GPU", "[cuda]") {
  CHECK(choose_gpu("0", 4, 3) == 3);
  CHECK(choose_gpu("2", 4, 1) == 3);
  CHECK(choose_gpu("all", 4, 2) == 2);
  CHECK(choose_gpu("3,1", 4, 1) == 1);
  CHECK(choose_gpu("0", 1, 3) == 0);
  CHECK_THROWS_WITH(choose_gpu("2", 4, 2), Catch::Contains("needs GPU 4, but only 4 are visible"));
  CHECK_THROWS_WITH(choose_gpu("0,1", 4, 2), Catch::Contains("lists 2 GPUs"));
  CHECK_THROWS_AS(choose_gpu("0,x", 4, 0), UsageError);
  CHECK_THROWS_AS(choose_gpu("-1", 4, 0), UsageError);
}

TEST_CASE("a launcher plans for the GPUs that the ranks will take", "[cuda]") {
  CHECK(usable_gpus("all", 3) == std::vector{0, 1, 2});
  CHECK(usable_gpus("2", 4) == std::vector{2, 3});
  CHECK(usable_gpus("3,1", 4) == std::vector{3, 1});
  CHECK(usable_gpus("2", 1) == std::vector{0});
  CHECK_THROWS_WITH(usable_gpus("0,1", 1), Catch::Contains("GPU 1 was requested"));
}

TEST_CASE("an unsupported GPU is named", "[cuda]") {
  const Gpu v100{"Tesla V100", 7, 0, std::size_t{16} << 30};
  CHECK_THROWS_WITH(
      check_supported(v100, 2, 13000, 91002),
      Catch::StartsWith("GPU 2 (Tesla V100, compute capability 7.0, 16.0 GiB) is not supported"));
  CHECK_THROWS_WITH(check_supported(v100, 0, 12090, 91100), Catch::Contains("cuDNN 9.10 or older"));
  CHECK_NOTHROW(check_supported(v100, 0, 12090, 91002));
  CHECK_THROWS_WITH(check_supported({"Tesla P100", 6, 0}, 0, 12090, 91002),
                    Catch::Contains("7.0 or higher"));
  CHECK_NOTHROW(check_supported({"Tesla T4", 7, 5}, 0, 13000, 91900));
  CHECK_NOTHROW(check_supported({"NVIDIA B200", 10, 0}, 0, 13000, 91900));
}

}  // namespace
}  // namespace learner::backend::cuda
