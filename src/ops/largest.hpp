#pragma once

#include "ops/launch.hpp"

namespace learner::ops {

struct Largest {
  TensorId positions, values;
};

// The `count` largest along an axis, in falling order, and of equal ones the last first. No
// gradient flows back.
Largest largest(Graph& graph, TensorId x, std::size_t axis, Index count);

struct FindLargest : Op {
  struct Form {
    Index outer, length, inner, count;
  };

  struct Functor {
    LEARNER_KERNEL void operator()(Index row, Index column) const {
      const float* line = x + row * form.length * form.inner + column;
      float bound = INFINITY;
      Index bound_position = form.length;
      for (Index place = 0; place < form.count; ++place) {
        float best = NAN;
        Index position = -1;
        for (Index i = 0; i < form.length; ++i) {
          const float value = line[i * form.inner];
          const bool is_left = value < bound || (value == bound && i < bound_position);
          if (!is_left || value < best) continue;
          best = value;
          position = i;
        }
        const Index out = (row * form.count + place) * form.inner + column;
        if (positions != nullptr) positions[out] = static_cast<float>(position);
        if (values != nullptr) values[out] = best;
        bound = best;
        bound_position = position;
      }
    }
    Form form;
    const float* x;
    float *positions, *values;
  };

  explicit FindLargest(const Form& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.outer, form.inner, Functor{form, a.in(0), a.out(0), a.out(1)});
  }

  Form form;
};

using largest_kernels = KernelList<FindLargest>;

}  // namespace learner::ops
