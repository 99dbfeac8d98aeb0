#include "format/roles.hpp"

#include <array>

#include "base/error.hpp"
#include "format/hdf5_image.hpp"
#include "format/prototxt.hpp"
#include "weights.pb.h"

namespace learner {
namespace {

struct Description {
  const char *name, *place;
};

Description describe(Role role) {
  constexpr std::array<Description, 5> kRoles{{{"a net", "--model, or a solver's `net`"},
                                               {"a solver", "--solver"},
                                               {"a .caffemodel", "--weights"},
                                               {"a .solverstate", "--snapshot"},
                                               {"a .binaryproto", "mean_file"}}};
  return kRoles[static_cast<std::size_t>(role)];
}

std::optional<Role> role_of_text(const std::string& text) {
  if (caffe::NetParameter net;
      parse_known_fields(text, net) && net.layer_size() + net.layers_size() > 0)
    return Role::net;
  if (caffe::SolverParameter solver;
      parse_known_fields(text, solver) && (solver.has_base_lr() || solver.has_net()))
    return Role::solver;
  return std::nullopt;
}

std::optional<Role> role_of(const std::string& bytes) {
  if (bytes.find('\0') == std::string::npos) {
    if (const std::optional<Role> role = role_of_text(bytes)) return role;
  }
  if (is_hdf5(bytes)) {
    const Hdf5Image image(bytes);
    if (image.has("learned_net")) return Role::solver_state;
    return image.has("data") ? std::optional(Role::weights) : std::nullopt;
  }
  if (wire::WeightsFile weights;
      weights.ParseFromString(bytes) && weights.layer_size() + weights.v1_layer_size() > 0)
    return Role::weights;
  if (caffe::SolverState state;
      state.ParseFromString(bytes) && state.has_iter() && state.has_learned_net())
    return Role::solver_state;
  if (caffe::BlobProto blob; blob.ParseFromString(bytes) && !blob.data().empty()) return Role::blob;
  return std::nullopt;
}

}  // namespace

std::string name_of(Role role) { return describe(role).name; }

void refuse_other_role(const std::string& bytes, const Path& file, std::optional<Role> wanted) {
  const std::string expected = wanted ? name_of(*wanted) : "a prototxt";
  if (bytes.starts_with("version https://git-lfs.")) {
    fail("{} is a Git LFS pointer, where {} was expected; fetch the file with `git lfs pull`",
         file.string(), expected);
  }
  const std::optional<Role> role = with_context(file.string(), [&] { return role_of(bytes); });
  if (!role || role == wanted) return;
  fail("{} is {}, where {} was expected; such a file goes to {}", file.string(), name_of(*role),
       expected, describe(*role).place);
}

}  // namespace learner
