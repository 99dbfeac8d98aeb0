#include "format/solver_state.hpp"

#include "base/error.hpp"
#include "format/hdf5_image.hpp"

namespace learner {
namespace {

constexpr const char* kPositionDataset = "learner_position";

std::string history_dataset(std::size_t index) { return fmt::format("history/{}", index); }

void take_hdf5(const std::string& bytes, caffe::SolverState& state) {
  const Hdf5Image image(bytes);
  if (!image.has("iter") || !image.has("learned_net")) return;
  state.set_iter(image.integer("iter"));
  state.set_learned_net(image.text("learned_net"));
  state.set_current_step(image.integer("current_step"));
  for (std::size_t i = 0, count = image.datasets("history").size(); i < count; ++i) {
    const Blob blob = image.floats(history_dataset(i));
    to_proto(blob.shape, blob.values, *state.add_history());
  }
  if (image.has(kPositionDataset)) state.set_position(image.bytes(kPositionDataset));
}

std::string hdf5_bytes(const caffe::SolverState& state) {
  Hdf5Image image;
  image.add_integer("iter", state.iter());
  image.add_text("learned_net", state.learned_net());
  image.add_integer("current_step", state.current_step());
  image.add_group("history");
  for (int i = 0; i < state.history_size(); ++i) {
    const auto& sizes = state.history(i).shape().dim();
    image.add_floats(history_dataset(i), {sizes.begin(), sizes.end()},
                     as_span(state.history(i).data()));
  }
  image.add_bytes(kPositionDataset, state.position());
  return image.file();
}

}  // namespace

caffe::SolverState parse_solver_state(const std::string& bytes, const Path& file) {
  caffe::SolverState state;
  if (is_hdf5(bytes)) {
    with_context(file.string(), [&] { take_hdf5(bytes, state); });
  } else {
    parse_binary_proto(bytes, file, Role::solver_state, state);
  }
  if (state.has_iter() && state.has_learned_net()) return state;
  refuse_other_role(bytes, file, Role::solver_state);
  fail("{} is not a .solverstate", file.string());
}

std::string solver_state_bytes(const caffe::SolverState& state, SnapshotFormat format) {
  if (format == caffe::SolverParameter::HDF5) return hdf5_bytes(state);
  std::string bytes;
  if (!state.SerializeToString(&bytes)) fail("Caffe's binary format holds at most 2 GiB");
  return bytes;
}

}  // namespace learner
