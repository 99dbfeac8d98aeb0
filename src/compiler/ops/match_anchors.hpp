#pragma once

// The targets of a detector. No gradient flows through these ops.

#include "compiler/ops/detect.hpp"
#include "compiler/ops/loops.hpp"

namespace learner::compiler::ops {

// The class of an anchor that adds nothing to the loss.
constexpr float kIgnoredAnchor = -1;

struct Matching {
  Index images, objects, anchors;
  BoxCode code;
  float background;
  float least_overlap;  // The least IoU of a match other than an object's best.
  // Other anchors are background below this IoU, and are otherwise ignored.
  float negative_overlap;
  bool uses_difficult;
};

struct AnchorTargets {
  TensorId classes;           // images x anchors.
  TensorId offsets, matched;  // images x 4 anchors; `matched` is 1 or 0.
  TensorId object_classes;    // images x objects, and kUnused where there is none.
};

// `objects` holds an ObjectRow for each object.
AnchorTargets match_anchors(Graph& graph, TensorId objects, TensorId anchors,
                            const Matching& matching);

struct Mining {
  Index images, anchors, classes, background;
  float ratio;
};

// Hard negative mining. In each image, it keeps `ratio` background anchors per match, those with
// the lowest probability of being background, and ignores the rest. Among equal ones, the first are
// kept.
TensorId keep_hard_negatives(Graph& graph, TensorId classes, TensorId probabilities,
                             const Mining& mining);

struct MatchAnchors : Op {
  // An object's best anchor.
  struct Claim {
    int anchor;
    float overlap;
    int is_granted;
  };

  struct Scene {
    // Overlaps that differ by less count as equal, so that rounding does not choose among anchors.
    static constexpr float kMargin = 1e-6F;

    LEARNER_KERNEL bool counts(const ObjectRow& object) const {
      return object.is_used() && (params.uses_difficult || object.difficult == 0);
    }

    // The object of that image which has been granted the anchor, or -1.
    LEARNER_KERNEL Index owner(Index image, Index anchor) const {
      for (Index i = image * params.objects; i < (image + 1) * params.objects; ++i) {
        if (claims[i].is_granted != 0 && claims[i].anchor == anchor) return i;
      }
      return -1;
    }

    LEARNER_KERNEL Claim best_claim(Index object, bool among_free) const {
      Claim best{-1, 0, 0};
      if (!counts(objects[object])) return best;
      for (Index anchor = 0; anchor < params.anchors; ++anchor) {
        const float overlap = anchors[anchor].overlap(objects[object].box);
        if (overlap <= best.overlap + kMargin) continue;
        if (among_free && owner(object / params.objects, anchor) >= 0) continue;
        best = {static_cast<int>(anchor), overlap, 0};
      }
      return best;
    }

    Matching params;
    const ObjectRow* objects;
    Anchors anchors;
    Claim* claims;
  };

  struct MakeClaims {
    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index object) const {
      if (!team.leads()) return;
      scene.claims[object] = scene.best_claim(object, false);
      const ObjectRow& row = scene.objects[object];
      classes[object] = row.is_used() ? row.label : kUnused;
    }

    Scene scene;
    float* classes;
  };

  // The best claim goes first. An object whose anchor is already taken claims another.
  struct GrantClaims {
    LEARNER_KERNEL void operator()(Index image) const {
      Claim* claims = scene.claims;
      while (true) {
        Index best = -1;
        for (Index i = image * scene.params.objects; i < (image + 1) * scene.params.objects; ++i) {
          if (claims[i].is_granted != 0 || claims[i].anchor < 0) continue;
          if (best < 0 || claims[i].overlap > claims[best].overlap + Scene::kMargin) best = i;
        }
        if (best < 0) return;
        if (scene.owner(image, claims[best].anchor) < 0) {
          claims[best].is_granted = 1;
        } else {
          claims[best] = scene.best_claim(best, true);
        }
      }
    }

    Scene scene;
  };

  struct WriteTargets {
    LEARNER_KERNEL void operator()(Index image, Index anchor) const {
      const Matching& params = scene.params;
      Index nearest = -1;
      float most = 0;
      for (Index i = image * params.objects; i < (image + 1) * params.objects; ++i) {
        if (!scene.counts(scene.objects[i])) continue;
        const float overlap = scene.anchors[anchor].overlap(scene.objects[i].box);
        if (overlap <= most + Scene::kMargin) continue;
        nearest = i;
        most = overlap;
      }
      Index match = nearest < 0 ? -1 : scene.owner(image, anchor);
      if (match < 0 && most >= params.least_overlap) match = nearest;
      const Index out = image * params.anchors + anchor;
      if (match < 0) {
        classes[out] = most < params.negative_overlap ? params.background : kIgnoredAnchor;
        offsets[out] = matched[out] = {0, 0, 0, 0};
        return;
      }
      classes[out] = scene.objects[match].label;
      offsets[out] = scene.anchors.encode(anchor, scene.objects[match].box);
      matched[out] = {1, 1, 1, 1};
    }

    Scene scene;
    float* classes;
    Box *offsets, *matched;
  };

  explicit MatchAnchors(const Matching& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    const Scene scene{params,
                      a.in<ObjectRow>(0),
                      {a.in<Box>(1), params.anchors, params.code},
                      reinterpret_cast<Claim*>(a.scratch)};
    loops.for_rows(params.images * params.objects, params.anchors, MakeClaims{scene, a.out(3)});
    loops.map(params.images, GrantClaims{scene});
    loops.map(params.images, params.anchors,
              WriteTargets{scene, a.out(0), a.out<Box>(1), a.out<Box>(2)});
  }

  Matching params;
};

// It finds the bound by bisection, because a team can count and cannot sort.
struct KeepHardNegatives : Op {
  struct Functor {
    static constexpr float kNoCandidate = 2;
    static constexpr int kBitsOfOne = 0x3f800000;

    // 1 where the ease is below `bound`, or equal to it and the anchor is before `end`.
    template <class V>
    LEARNER_KERNEL V is_kept(const float* ease, Index i, float bound, int end) const {
      const V own = load<V>(ease + i);
      const V early = by_lane<V>([&](int lane) { return i + lane < end ? 1.0F : 0.0F; });
      return select(own < bound, splat<V>(1), select(equal(own, bound), early, V{}));
    }

    // The least number up to `most` at which `is_enough` holds.
    template <class IsEnough>
    LEARNER_KERNEL static int least(int most, const IsEnough& is_enough) {
      int lower = 0;
      while (lower < most) {
        const int middle = lower + (most - lower) / 2;
        if (is_enough(middle)) {
          most = middle;
        } else {
          lower = middle + 1;
        }
      }
      return lower;
    }

    template <class Team>
    LEARNER_KERNEL void operator()(const Team& team, Index image) const {
      const Index first = image * params.anchors;
      const auto background = static_cast<float>(params.background);
      float* ease = eases + first;
      const float matches = team.sum([&]<class V>(V, Index i) {
        const V given = load<V>(classes + first + i);
        const V odds = by_lane<V>([&](int lane) {
          return probabilities[(first + i + lane) * params.classes + params.background];
        });
        const V capped = select(odds < 1.0F, odds, splat<V>(1));
        store(ease + i, select(equal(given, background), capped, splat<V>(kNoCandidate)));
        return select(equal(given, background), V{}, select(given < 0.0F, V{}, splat<V>(1)));
      });
      const float wanted = floorf(matches * params.ratio);
      const auto are_enough = [&](float bound, int end) {
        return team.sum([&]<class V>(V, Index i) { return is_kept<V>(ease, i, bound, end); }) >=
               wanted;
      };
      const auto all = static_cast<int>(params.anchors);
      // Floats from 0 to 1 sort in the same order as their bit patterns.
      const auto bound = same_bits<float>(
          least(kBitsOfOne, [&](int bits) { return are_enough(same_bits<float>(bits), all); }));
      const int end = least(all, [&](int tried) { return are_enough(bound, tried); });
      team.each([&]<class V>(V, Index i) {
        const V given = load<V>(classes + first + i);
        const V negative =
            select(equal(is_kept<V>(ease, i, bound, end), 1), given, splat<V>(kIgnoredAnchor));
        store(kept + first + i, select(equal(given, background), negative, given));
      });
    }

    Mining params;
    const float *classes, *probabilities;
    float *eases, *kept;
  };

  explicit KeepHardNegatives(const Mining& params) : params(params) {}
  OpTraits traits() const override;

  template <class Loops>
  void run(const Loops& loops, const Arguments& a) const {
    loops.for_rows(
        params.images, params.anchors,
        Functor{params, a.in(0), a.in(1), reinterpret_cast<float*>(a.scratch), a.out(0)});
  }

  Mining params;
};

using match_anchors_kernels = KernelList<MatchAnchors, KeepHardNegatives>;

}  // namespace learner::compiler::ops
