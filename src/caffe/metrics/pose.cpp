#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "caffe/format/sample.hpp"
#include "caffe/metrics/average_precision.hpp"
#include "caffe/metrics/metrics.hpp"

namespace learner::caffe::metrics {
namespace {

struct Person {
  PersonRow row;
  std::vector<Joint> joints;
  std::vector<Point> found = {};  // In the image's pixels.
  double score = 0;
};

class Mean {
 public:
  void add(double term) {
    sum_ += term;
    ++terms_;
  }
  double value() const { return sum_ / std::max(terms_, 1.0); }

 private:
  double sum_ = 0, terms_ = 0;
};

std::vector<Person> people_of(const PeopleSet& set) {
  std::vector<Person> people;
  for (Index i = 0; i < std::ssize(set.scores) / set.joints; ++i) {
    const Index first = i * person_values(set.joints);
    Person person{rows_at<PersonRow>(set.truths, first, 1).front(),
                  rows_at<Joint>(set.truths, first + ops::kValuesOf<PersonRow>, set.joints)};
    Mean score;
    for (Index j = i * set.joints; j < (i + 1) * set.joints; ++j) {
      person.found.push_back(person.row.to_image({set.positions[2 * j + 1], set.positions[2 * j]}));
      score.add(std::isfinite(set.scores[j]) ? set.scores[j] : 0);
    }
    person.score = score.value();
    people.push_back(std::move(person));
  }
  return people;
}

double distance(Point a, Point b) { return std::hypot(a.x - b.x, a.y - b.y); }

// OKS. `joints` is empty for a region without any, which reaches its own size beyond each edge.
double similarity(const std::vector<Point>& found, const PersonRow::Region& region,
                  const std::vector<Joint>& joints, std::span<const double> sigmas) {
  const ops::Box& box = region.box;
  Mean mean;
  for (std::size_t j = 0; j < found.size(); ++j) {
    if (!joints.empty() && !joints[j].is_given()) continue;
    const Point nearest =
        !joints.empty()
            ? joints[j].at
            : Point{std::clamp(found[j].x, box.xmin - box.width(), box.xmax + box.width()),
                    std::clamp(found[j].y, box.ymin - box.height(), box.ymax + box.height())};
    const double error = distance(found[j], nearest) / (2 * sigmas[j]);
    mean.add(std::exp(-error * error / 2 / (region.area + std::numeric_limits<double>::epsilon())));
  }
  return mean.value();
}

double spanned_area(const std::vector<Point>& points) {
  const auto [left, right] = std::ranges::minmax(points, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(points, {}, &Point::y);
  return ops::Box{left.x, top.y, right.x, bottom.y}.area();
}

Scene people_scene(const std::vector<Person>& people, std::span<const double> sigmas) {
  std::vector<PersonRow::Region> others;
  std::ranges::copy_if(people.front().row.others, std::back_inserter(others),
                       [](const PersonRow::Region& region) { return region.box.area() > 0; });
  Scene scene;
  for (const Person& person : people) {
    scene.truths.push_back({person.row.own.area, false, false});
    Scene::Found found{person.score, spanned_area(person.found), {}};
    for (const Person& truth : people)
      found.likeness.push_back(similarity(person.found, truth.row.own, truth.joints, sigmas));
    for (const PersonRow::Region& other : others)
      found.likeness.push_back(similarity(person.found, other, {}, sigmas));
    scene.found.push_back(std::move(found));
  }
  for (const PersonRow::Region& other : others)
    scene.truths.push_back({other.area, true, other.is_crowd != 0});
  std::ranges::stable_sort(scene.found, std::greater(), &Scene::Found::score);
  return scene;
}

// Joints are numbered through the whole set.
double distance(const JointSet& set, std::span<const float> from, Index a, Index b) {
  double square = 0;
  for (Index i = 0; i < set.axes; ++i)
    square += std::pow(from[a * set.axes + i] - set.truths[b * set.axes + i], 2);
  return std::sqrt(square);
}

bool counts(const JointSet& set, Index joint) {
  return set.weights.empty() || set.weights[joint] != 0;
}

}  // namespace

double correct_keypoints(const PeopleSet& set, double threshold, std::optional<JointPair> segment) {
  Mean share;
  for (const Person& person : people_of(set)) {
    double length = std::max(person.row.own.box.width(), person.row.own.box.height());
    if (segment) {
      const Joint& a = person.joints[(*segment)[0]];
      const Joint& b = person.joints[(*segment)[1]];
      if (!a.is_given() || !b.is_given()) continue;
      length = distance(a.at, b.at);
    }
    for (Index j = 0; j < set.joints; ++j) {
      if (!person.joints[j].is_given()) continue;
      share.add(distance(person.found[j], person.joints[j].at) <= threshold * length ? 1 : 0);
    }
  }
  return share.value();
}

std::vector<double> coco_keypoint_figures(const PeopleSet& set, std::span<const double> sigmas,
                                          Index count) {
  using enum CocoFigure::Sizes;
  constexpr Index kMostFound = 20;
  constexpr std::array<std::pair<CocoFigure::Sizes, double>, 5> kCases{
      {{all, 0}, {all, 0.5}, {all, 0.75}, {medium, 0}, {large, 0}}};
  if (count == 0) return {};
  std::map<float, std::vector<Person>> by_image;
  for (Person& person : people_of(set)) {
    const float image = person.row.image_number;
    if (!std::isnan(image)) by_image[image].push_back(std::move(person));
  }
  std::vector<Scene> scenes;
  scenes.reserve(by_image.size());
  for (const auto& [image, people] : by_image) scenes.push_back(people_scene(people, sigmas));
  std::vector<double> figures(count);
  for (std::size_t i = 0; i < figures.size(); ++i) {
    const auto kind = i < kCases.size() ? CocoFigure::Kind::precision : CocoFigure::Kind::recall;
    const auto [sizes, threshold] = kCases.at(i % kCases.size());
    figures[i] = coco_figure({&scenes, 1}, {kind, sizes, kMostFound, threshold});
  }
  return figures;
}

double mean_joint_error(const JointSet& set) {
  Mean error;
  for (Index joint = 0; joint < std::ssize(set.found) / set.axes; ++joint) {
    if (counts(set, joint)) error.add(distance(set, set.found, joint, joint));
  }
  return error.value();
}

double correct_parts(const JointSet& set, std::span<const JointPair> limbs) {
  Mean share;
  for (Index first = 0; first < std::ssize(set.found) / set.axes; first += set.joints) {
    for (const JointPair& limb : limbs) {
      const Index a = first + limb[0];
      const Index b = first + limb[1];
      if (!counts(set, a) || !counts(set, b)) continue;
      const double errors = distance(set, set.found, a, a) + distance(set, set.found, b, b);
      share.add(errors <= distance(set, set.truths, a, b) ? 1 : 0);
    }
  }
  return share.value();
}

}  // namespace learner::caffe::metrics
