#include <random>

#include "backend/cpu/convolution.hpp"
#include "backend/cpu/gemm.hpp"
#include "backend/cpu/threads.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

struct Product {
  float& left(Index row, Index k) {
    return a[p.a_transposed ? k * p.rows + row : row * p.depth + k];
  }
  float& right(Index k, Index column) {
    return b[p.b_transposed ? column * p.depth + k : k * p.columns + column];
  }

  std::vector<float> expected() {
    std::vector<float> sums;
    for (Index i = 0; i < p.rows * p.columns; ++i) {
      double sum = 0;
      for (Index k = 0; k < p.depth; ++k)
        sum += double{left(i / p.columns, k)} * right(k, i % p.columns);
      sums.push_back(static_cast<float>(sum));
    }
    return sums;
  }

  ops::MatMul::Params p;
  std::vector<float> a = std::vector<float>(p.rows * p.depth);
  std::vector<float> b = std::vector<float>(p.depth * p.columns);
  std::vector<float> y = std::vector<float>(p.rows * p.columns, NAN);
};

TEST_CASE("random matmuls of whole numbers are exact", "[cpu]") {
  std::mt19937 random(1);
  const auto pick = [&] { return Shape{1, 3, 5, 20, 64, 131, 300}[random() % 7]; };
  for (int i = 0; i < 160; ++i) {
    cpu::use_threads(1 + i % 5);
    Product product{{pick(), pick(), pick(), i % 4 == 0, i % 8 > 3}};
    for (std::vector<float>* values : {&product.a, &product.b})
      std::ranges::generate(*values, [&] { return static_cast<float>(random() % 7) - 3; });
    const cpu::GemmKernel kernel = cpu::gemm_kernel(ops::MatMul(product.p)).value();
    std::vector<float> scratch(kernel.scratch_bytes / sizeof(float), NAN);
    kernel.bind({{{product.a.data()}, {product.b.data()}},
                 {{product.y.data()}},
                 reinterpret_cast<std::byte*>(scratch.data())},
                {})();
    CAPTURE(i, product.p.rows, product.p.columns, product.p.depth);
    CHECK((product.y == product.expected()));
  }
  cpu::use_threads(world().core_share());
}

TEST_CASE("Strassen's algorithm rounds little, and keeps rows and columns of zeros", "[cpu]") {
  const Index rows = GENERATE(20, 400);
  const auto [a_transposed, b_transposed] =
      GENERATE(table<bool, bool>({{false, true}, {false, false}, {true, false}}));
  Product product{{rows, 64, 200, a_transposed, b_transposed}};
  std::mt19937 random(2);
  for (std::vector<float>* values : {&product.a, &product.b})
    std::ranges::generate(*values, [&] { return std::normal_distribution<float>()(random); });
  for (Index k = 0; k < product.p.depth; ++k)
    product.left(7, k) = product.left(12, k) = product.right(k, 3) = product.right(k, 50) = 0;
  const cpu::Gemm gemm({{rows, 64, 200}, a_transposed, b_transposed, true}, cpu::thread_count());
  std::vector<float> scratch(gemm.scratch_floats());
  gemm.run({product.a.data(), product.b.data(), product.y.data()}, scratch.data());
  const std::vector<float> expected = product.expected();
  CHECK(relative_distance(product.y, expected) < 1e-6);
  CHECK(std::ranges::equal(product.y, expected,
                           [](float got, float want) { return want != 0 || got == 0; }));
}

}  // namespace
}  // namespace learner::testing
