#pragma once

#include "simulator/streams.hpp"

namespace learner::simulator {

// The rules that the handles of cuBLAS and cuDNN share. A Context starts with its `gpu`.
template <class Context, class Handle>
struct LibraryHandle {
  static Handle create(std::string_view call) {
    const auto turn = enter();
    check_is_safe_in_capture(call);
    return reinterpret_cast<Handle>(Handles<Context>::make(current_gpu(call)));
  }

  static Context& context(Handle handle, std::string_view call) {
    Context& found = Handles<Context>::get(handle, call, "handle");
    require(&found.gpu == &current_gpu(call), call, "the handle is of another GPU");
    return found;
  }

  static void destroy(Handle handle, std::string_view call) {
    const auto turn = enter();
    check_is_safe_in_capture(call);
    finish(unfinished());
    Handles<Context>::destroy(context(handle, call));
  }
};

}  // namespace learner::simulator
