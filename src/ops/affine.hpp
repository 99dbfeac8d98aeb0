#pragma once

#include "ops/elementwise.hpp"
#include "ops/signs.hpp"

namespace learner::ops {

struct AffineOperands {
  TensorId moments = TensorId::none;
  bool moments_are_of_x = false;  // The gradient then flows through them too.
  TensorId scale = TensorId::none;
  TensorId shift = TensorId::none;
};

// Normalises, scales and shifts each channel of a channels-last tensor.
TensorId affine(Graph& graph, TensorId x, const AffineOperands& operands);

struct AffineForm {
  bool operator==(const AffineForm&) const = default;
  Index rows, channels;
  bool moments_are_of_x = false;
  bool rectifies = false;
  float negative_slope = 0;  // Never below 0, so that y shows which side of the ReLU was taken.
};

template <class V>
LEARNER_KERNEL V normalised(V x, PerColumn moments, Index channel, Index channels) {
  if (!moments) return x;
  return (x - moments.at<V>(channel)) * moments.at<V>(channels + channel);
}

// y = relu((x - mean) / deviation * scale + shift + residual), where each stage is optional.
// Layers emit one or two stages at a time, and fusion gathers them.
struct Affine : Op {
  enum Input : std::size_t { kX, kMoments, kScale, kShift, kResidual, kInputs };
  enum Output : std::size_t { kY, kSigns };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * form.channels + channel;
      V value = normalised(load<V>(x + i), moments, channel, form.channels);
      if (scale) value *= scale.at<V>(channel);
      if (shift) value += shift.at<V>(channel);
      if (narrow_shift) value += load<V>(narrow_shift + channel);
      if (residual) value += load<V>(residual + i);
      if (signs != nullptr) store_signs(signs, i, value);
      store(y.at(row, channel), form.rectifies ? Relu{form.negative_slope}(value) : value);
    }

    // BatchNorm, with a ReLU, and with a residual sum before that.
    static constexpr Presence kUsualOperands[]{"++++--+-", "++++--++", "++++-+++"};
    template <class Visit>
    LEARNER_KERNEL void visit_operands(Visit& visit) {
      visit(x, moments, scale, shift, narrow_shift, residual, y, signs);
    }

    AffineForm form;
    In x;
    PerColumn moments, scale, shift;
    In narrow_shift, residual;
    Rows<Out> y;
    std::uint8_t* signs;
  };

  explicit Affine(const AffineForm& form) : form(form) {}
  OpTraits traits() const override;
  void differentiate(Backward& backward) const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    // A bias that was meant for cuDNN may be in bf16.
    const bool is_narrow = a.inputs[kShift].type == ElementType::bf16;
    launch.map(form.rows, form.channels,
               Functor{form,
                       a.inputs[kX],
                       a.inputs[kMoments],
                       a.inputs[kScale],
                       is_narrow ? Arguments::Operand{} : a.inputs[kShift],
                       is_narrow ? a.inputs[kShift] : Arguments::Operand{},
                       a.inputs[kResidual],
                       {a.outputs[kY], form.channels},
                       a.out<std::uint8_t>(kSigns)});
  }

  AffineForm form;
};

// The first pass of Affine's gradient. It finds g, the gradient before the ReLU, and for each
// channel the sums of g and of g * normalised x, which are the gradients of shift and scale.
// The gradient of y may come in two parts, and the ReLU's sides from y or from its signs.
struct AffineSums : Op {
  enum Input : std::size_t { kDy, kMoreDy, kY, kSigns, kX, kMoments };
  enum Output : std::size_t { kG, kShiftGradient, kScaleGradient, kMeans };

  struct Functor {
    static constexpr int kSums = 2;

    template <class V>
    LEARNER_KERNEL Sums<V, 2> operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * form.channels + channel;
      const ReluGradient through_relu{form.negative_slope};
      const V input = x ? load<V>(x + i) : V{};  // No load can pass the store below.
      V gradient = load<V>(dy.at(row, channel));
      if (more_dy) gradient += load<V>(more_dy + i);
      if (y) gradient = through_relu(gradient, load<V>(y.at(row, channel)));
      if (signs != nullptr) gradient = through_relu(gradient, load_signs<V>(signs, i));
      if (g) store(g + i, gradient);
      if (!x) return {{gradient, V{}}};
      return {{gradient, gradient * normalised(input, moments, channel, form.channels)}};
    }

    LEARNER_KERNEL void finish(Index channel, const Sums<double, 2>& sums) const {
      if (shift_gradient != nullptr) shift_gradient[channel] = static_cast<float>(sums[0]);
      if (scale_gradient != nullptr) scale_gradient[channel] = static_cast<float>(sums[1]);
      if (means == nullptr) return;
      const auto count = static_cast<double>(form.rows);
      means[channel] = static_cast<float>(sums[0] / count);
      means[form.channels + channel] = static_cast<float>(sums[1] / count);
    }

    // The gradients of Affine's usual operands, and of a convolution's bias and ReLU.
    static constexpr Presence kUsualOperands[]{"+---++-", "+--+++-", "+--++++", "++-++++",
                                               "+-+---+"};
    template <class Visit>
    LEARNER_KERNEL void visit_operands(Visit& visit) {
      visit(dy, more_dy, y, signs, x, moments, g);
    }

    AffineForm form;
    Rows<In> dy;
    In more_dy;
    Rows<In> y;
    const std::uint8_t* signs;
    In x;
    PerColumn moments;
    Out g;
    float *shift_gradient, *scale_gradient, *means;
  };

  // For a bias alone, where short rows would spend most of their time on the choices above.
  struct ShiftOnly {
    static constexpr int kSums = 1;

    template <class V>
    LEARNER_KERNEL Sums<V, 1> operator()(V /*lanes*/, Index row, Index channel) const {
      return {{load<V>(dy.at(row, channel))}};
    }
    LEARNER_KERNEL void finish(Index channel, const Sums<double, 1>& sums) const {
      shift_gradient[channel] = static_cast<float>(sums[0]);
    }

    static constexpr Presence kUsualOperands[]{"+"};
    template <class Visit>
    LEARNER_KERNEL void visit_operands(Visit& visit) {
      visit(dy);
    }

    Rows<In> dy;
    float* shift_gradient;
  };

  explicit AffineSums(const AffineForm& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    const Functor all{form,
                      {a.inputs[kDy], form.channels},
                      a.inputs[kMoreDy],
                      {a.inputs[kY], form.channels},
                      a.in<std::uint8_t>(kSigns),
                      a.inputs[kX],
                      a.inputs[kMoments],
                      a.outputs[kG],
                      a.out(kShiftGradient),
                      a.out(kScaleGradient),
                      a.out(kMeans)};
    if (all.more_dy || all.y || all.signs != nullptr || all.x || all.g || all.means != nullptr)
      return launch.reduce_columns(form.rows, form.channels, all);
    launch.reduce_columns(form.rows, form.channels, ShiftOnly{all.dy, all.shift_gradient});
  }

  AffineForm form;
};

// The second pass: the gradient of x, from g and, under batch statistics, the first pass's means.
// With signs it takes the gradient of y in place of g, which then need not be stored.
struct AffineGradient : Op {
  enum Input : std::size_t { kG, kSigns, kX, kMoments, kScale, kMeans };

  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index row, Index channel) const {
      const Index i = row * form.channels + channel;
      V value = load<V>(g.at(row, channel));
      if (signs != nullptr)
        value = ReluGradient{form.negative_slope}(value, load_signs<V>(signs, i));
      if (means) {
        const V unit = normalised(load<V>(x + i), moments, channel, form.channels);
        value -= means.at<V>(channel) + unit * means.at<V>(form.channels + channel);
      }
      if (moments) value *= moments.at<V>(form.channels + channel);
      if (scale) value *= scale.at<V>(channel);
      store(dx + i, value);
    }

    static constexpr Presence kUsualOperands[]{"+-+++++", "+++++++"};
    template <class Visit>
    LEARNER_KERNEL void visit_operands(Visit& visit) {
      visit(g, signs, x, moments, scale, means, dx);
    }

    AffineForm form;
    Rows<In> g;
    const std::uint8_t* signs;
    In x;
    PerColumn moments, scale, means;
    Out dx;
  };

  explicit AffineGradient(const AffineForm& form) : form(form) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(form.rows, form.channels,
               Functor{form,
                       {a.inputs[kG], form.channels},
                       a.in<std::uint8_t>(kSigns),
                       a.inputs[kX],
                       a.inputs[kMoments],
                       a.inputs[kScale],
                       a.inputs[kMeans],
                       a.outputs[0]});
  }

  AffineForm form;
};

// Gives each filter of a convolution the factor, scale / deviation, that an Affine would give its
// channel. Inputs: the filters, and the moments and the scale, either of which may be absent.
struct ScaleFilters : Op {
  struct Functor {
    template <class V>
    LEARNER_KERNEL void operator()(V /*lanes*/, Index filter, Index column) const {
      const float factor = (moments != nullptr ? moments[filters + filter] : 1) *
                           (scale != nullptr ? scale[filter] : 1);
      store(scaled + filter * length + column,
            load<V>(weights + filter * length + column) * factor);
    }
    Index filters, length;
    const float *weights, *moments, *scale;
    Out scaled;
  };

  ScaleFilters(Index filters, Index length) : filters(filters), length(length) {}
  OpTraits traits() const override;

  template <class Launcher>
  void run(const Launcher& launch, const Arguments& a) const {
    launch.map(filters, length, Functor{filters, length, a.in(0), a.in(1), a.in(2), a.outputs[0]});
  }

  Index filters, length;
};

using affine_kernels = KernelList<Affine, AffineSums, AffineGradient, ScaleFilters>;

}  // namespace learner::ops
