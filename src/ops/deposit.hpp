#pragma once

#include "graph/pass_values.hpp"
#include "ops/launch.hpp"

namespace learner::ops {

// Puts a value in its place outside the arena: place = keep * place + value. Inputs are the value
// and the pass's values.
struct Deposit : Op {
  struct Form {
    Index count;
    float keep = 0;
    // Whether the step's first pass starts from nothing, which saves clearing the place.
    bool restarts = true;
    std::int32_t period = INT32_MAX;  // And then every so many passes.
  };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index i) const {
      const bool replaces = form.keep == 0 || (form.restarts && pass->pass % form.period == 0);
      const V added = load<V>(value + i);
      store(place + i, replaces ? added : load<V>(place + i) * form.keep + added);
    }
    Form form;
    In value;
    const PassValues* pass;
    float* place;
  };

  explicit Deposit(const Form& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.count, Functor{form, a.inputs[0], a.in<PassValues>(1), a.out(0)});
  }

  Form form;
};

using deposit_kernels = KernelList<Deposit>;

}  // namespace learner::ops
