#include "base/files.hpp"
#include "caffe/format/snapshot_files.hpp"
#include "support/catch.hpp"

namespace learner {
namespace {

caffe::SolverState small_state() {
  caffe::SolverState state;
  state.set_iter(3);
  state.set_learned_net("model");
  state.set_current_step(1);
  caffe::to_proto({2, 1}, std::vector<float>{1, 2}, *state.add_history());
  caffe::to_proto({1}, std::vector<float>{3}, *state.add_history());
  return state;
}

TEST_CASE("a state that is cut anywhere, or has any bit flipped, never reads as another",
          "[format]") {
  wire::RunPosition position;
  position.set_samples(77);
  const std::string bytes =
      caffe::solver_state_bytes(small_state(), position, caffe::SolverParameter::BINARYPROTO);
  const caffe::StoredState whole = caffe::parse_solver_state(bytes, "f");
  CHECK(whole.position.value().samples() == 77);
  for (std::size_t size = 0; size < bytes.size(); ++size)
    CHECK_THROWS_AS(caffe::parse_solver_state(bytes.substr(0, size), "f"), Error);
  // The model's name is only a hint, since the checksum of its file decides.
  const std::size_t name = bytes.find("model");
  for (std::size_t bit = 0; bit < 8 * bytes.size(); ++bit) {
    if (bit / 8 >= name && bit / 8 < name + 5) continue;
    std::string flipped = bytes;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    CAPTURE(bit);
    CHECK_THROWS_AS(caffe::parse_solver_state(flipped, "f"), Error);
  }
}

TEST_CASE("a later format is told from damage", "[format]") {
  wire::RunPosition position;
  position.set_format_version(3);
  position.set_checksum(checksum(position.SerializeAsString()));
  caffe::SolverState state = small_state();
  state.set_position(position.SerializeAsString());
  CHECK_THROWS_AS(caffe::parse_solver_state(state.SerializeAsString(), "f"),
                  caffe::NewerFormatError);
}

}  // namespace
}  // namespace learner
