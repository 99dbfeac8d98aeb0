#include "backend/cpu/depthwise.hpp"
#include "backend/cpu/vector/short_vectors.hpp"

namespace learner::backend::cpu {
namespace {

constexpr int kPixels = DepthwiseLine::kPixelsInStrip;

// Lane i of the result is lane i ^ partner.
[[gnu::always_inline]] inline Lanes swapped(Lanes values, Index partner) {
  const Words from =
      ops::by_lane<Words>([](int lane) { return lane; }) ^ static_cast<std::uint32_t>(partner);
#ifdef __clang__
  return ops::by_lane<Lanes>([&](int lane) { return values[from[lane]]; });
#else
  return __builtin_shuffle(values, from);
#endif
}

// Otherwise g++ loads the value again for each use.
[[gnu::always_inline]] inline Lanes in_register(Lanes value) {
#ifdef __AVX2__
  asm("" : "+v"(value));
#endif
  return value;
}

// A pragma unrolls too late for g++ to keep an array that is written under a condition in
// registers.
template <int kCount, class Visit>
[[gnu::always_inline]] inline void unrolled(const Visit& visit) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(visit);
    visit(kCount - 1);
  }
}

// One vector of channels in a strip of pixels. Each value of the source is loaded once for all the
// taps of a run, and for `kPartners` partners.
template <class T, int kTaps, int kStride, int kPartners, class Access>
struct Strip {
  static constexpr int kSources = (kPixels - 1) * kStride + kTaps;

  // Calls visit(partner, pixel, tap, value).
  template <class Visit>
  [[gnu::always_inline]] void for_sources(const DepthwiseLine::Run& run, const Visit& visit) {
    const T* source = static_cast<const T*>(run.strip) + channel;
    const std::uint32_t existing = run.existing;
    unrolled<kSources>([&](int i) {
      turn.fetch();
      turn.next = afresh(turn.next);
      if (__builtin_expect((existing >> i & 1) != 0, 1)) {
        const Lanes value = in_register(access.load(source));
        unrolled<kTaps>([&](int tap) {
          if (i >= tap && (i - tap) % kStride == 0 && (i - tap) / kStride < kPixels)
            unrolled<kPartners>(
                [&](int partner) { visit(partner, (i - tap) / kStride, tap, value); });
        });
      }
      source = afresh(source + line.source_step);
    });
  }

  // Calls visit(partner, tap, their weights).
  template <class Visit>
  [[gnu::always_inline]] void for_weights(const DepthwiseLine::Run& run, Index first_partner,
                                          const Visit& visit) const {
    unrolled<kPartners>([&](int i) {
      float* w = line.w + (first_partner + i) * line.partner_step + run.weights + channel;
      unrolled<kTaps>([&](int tap) {
        visit(i, tap, w);
        w = afresh(w + line.weight_step);
      });
    });
  }

  // Calls visit(pixel, its place in y).
  template <class Visit>
  [[gnu::always_inline]] void for_results(const Visit& visit) const {
    const auto walk = [&](auto* y) {
      y += first * line.y_step + channel;
      unrolled<kPixels>([&](int pixel) {
        if (__builtin_expect(first + pixel < line.pixels, 1)) visit(pixel, y);
        y = afresh(y + line.y_step);
      });
    };
    line.y_is_bf16 ? walk(static_cast<ops::Bf16*>(line.y)) : walk(static_cast<float*>(line.y));
  }

  [[gnu::always_inline]] void convolve() {
    Lanes totals[kPixels];
    unrolled<kPixels>([&](int pixel) { totals[pixel] = Lanes{}; });
    for (Index partner = 0; partner < (kPartners > 1 ? line.group : 1); partner += kPartners) {
      Lanes sums[kPartners][kPixels];
      unrolled<kPartners>(
          [&](int i) { unrolled<kPixels>([&](int pixel) { sums[i][pixel] = Lanes{}; }); });
      for (const DepthwiseLine::Run* run = line.runs; run != line.end_of_runs; ++run) {
        Lanes weights[kPartners][kTaps];
        for_weights(*run, partner, [&](int i, int tap, const float* w) {
          weights[i][tap] = in_register(ops::load<Lanes>(w));
        });
        for_sources(*run, [&](int i, int pixel, int tap, Lanes x) {
          sums[i][pixel] += weights[i][tap] * x;
        });
      }
      unrolled<kPartners>([&](int i) {
        unrolled<kPixels>([&](int pixel) {
          totals[pixel] =
              kPartners > 1 ? totals[pixel] + swapped(sums[i][pixel], partner + i) : sums[i][pixel];
        });
      });
    }
    if (line.epilogue.bias != nullptr)
      unrolled<kPixels>(
          [&](int pixel) { totals[pixel] = access.finish(line.epilogue, totals[pixel], channel); });
    for_results([&](int pixel, auto* y) { access.store(y, totals[pixel]); });
  }

  [[gnu::always_inline]] void add_to_filters() {
    for (Index partner = 0; partner < (kPartners > 1 ? line.group : 1); partner += kPartners) {
      Lanes dy[kPartners][kPixels];
      unrolled<kPartners>(
          [&](int i) { unrolled<kPixels>([&](int pixel) { dy[i][pixel] = Lanes{}; }); });
      for_results([&](int pixel, const auto* y) {
        const Lanes value = access.load(y);
        unrolled<kPartners>(
            [&](int i) { dy[i][pixel] = kPartners > 1 ? swapped(value, partner + i) : value; });
      });
      for (const DepthwiseLine::Run* run = line.runs; run != line.end_of_runs; ++run) {
        Lanes sums[kPartners][kTaps];
        for_weights(*run, partner,
                    [&](int i, int tap, const float* w) { sums[i][tap] = ops::load<Lanes>(w); });
        for_sources(*run,
                    [&](int i, int pixel, int tap, Lanes x) { sums[i][tap] += dy[i][pixel] * x; });
        for_weights(*run, partner, [&](int i, int tap, float* w) { ops::store(w, sums[i][tap]); });
      }
    }
  }

  const DepthwiseLine& line;
  Lookahead::Turn turn;
  Access access;
  Index first, channel;
};

template <class T, int kTaps, int kStride, int kPartners>
[[gnu::noinline, gnu::flatten]] void run_strips(const DepthwiseLine& given) {
  const DepthwiseLine line = given;
  const Index spacing = line.source_step / line.channels;
  for (Index first = 0; first < line.pixels; first += kPixels) {
    for (DepthwiseLine::Run* run = line.runs; run != line.end_of_runs; ++run) {
      const Index column = run->column + first * kStride * spacing;
      const auto before = [&](Index end) {
        const Index count =
            end <= column ? 0 : (spacing == 1 ? end - column : divide_up(end - column, spacing));
        return (std::uint32_t{1} << least(count, 31)) - 1;
      };
      run->strip = static_cast<const T*>(run->values) + column * line.channels;
      run->existing = before(line.source_width) & ~before(0);
    }
    for_vectors(line.channels, [&]<class Access>(Access access, Index channel) {
      Strip<T, kTaps, kStride, kPartners, Access> strip{line, line.ahead.take(), access, first,
                                                        channel};
      line.sums_filters ? strip.add_to_filters() : strip.convolve();
      line.ahead.give_back(strip.turn);
    });
  }
}

template <class T, std::size_t kIndex = 0>
void run_line_of(const DepthwiseLine& line) {
  constexpr DepthwiseLine::Form kForm = DepthwiseLine::kForms[kIndex];
  if constexpr (kIndex + 1 < sizeof(DepthwiseLine::kForms) / sizeof(kForm)) {
    if (line.form.taps != kForm.taps || line.form.stride != kForm.stride)
      return run_line_of<T, kIndex + 1>(line);
  }
  if constexpr (kForm.taps <= DepthwiseLine::kMostTapsOfGroups) {
    if (line.group > 1) return run_strips<T, kForm.taps, kForm.stride, 2>(line);
  }
  run_strips<T, kForm.taps, kForm.stride, 1>(line);
}

void run_line(const DepthwiseLine& line) {
  line.source_is_bf16 ? run_line_of<ops::Bf16>(line) : run_line_of<float>(line);
}

[[maybe_unused]] const bool kAddedDepthwise = add_depthwise_kernel(kInstructions, run_line);

}  // namespace
}  // namespace learner::backend::cpu
