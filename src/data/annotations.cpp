#include "data/annotations.hpp"

#include <cmath>

#include "base/error.hpp"

namespace learner {
namespace {

std::vector<Joint> joints_of(const caffe::Annotation& given) {
  const auto& values = given.keypoints();
  if (values.size() % 3 != 0 ||
      !std::ranges::all_of(values, [](float v) { return std::isfinite(v); }))
    fail("its keypoints are not three numbers each");
  std::vector<Joint> joints;
  for (int i = 0; i < values.size(); i += 3)
    joints.push_back({{values[i], values[i + 1]}, values[i + 2]});
  return joints;
}

}  // namespace

Annotations read_annotations(const caffe::AnnotatedDatum& record, Size image, Index classes) {
  Annotations all{.objects = {}, .image_number = record.image_number()};
  for (const caffe::AnnotationGroup& group : record.annotation_group()) {
    const int label = group.group_label();
    for (const caffe::Annotation& given : group.annotation()) {
      if (all.objects.empty()) all.joints = joints_of(given);
      const caffe::NormalizedBBox& corners = given.bbox();
      Box box{corners.xmin(), corners.ymin(), corners.xmax(), corners.ymax()};
      if (all.joints.empty()) {
        if (label < 0 || (classes > 0 && label >= classes))
          fail("it has an object of class {}, which is not among the classes", label);
        check_box(box, image);
        box = box.within(kWholeImage);
      } else if (const float area = box.area();
                 !std::isfinite(area) || (all.objects.empty() && area == 0)) {
        fail("its person's box is empty");  // It may reach beyond the image, as MPII's do.
      }
      all.objects.push_back({label, box,
                             given.has_area() ? given.area() : in_pixels(box, image).area(),
                             given.instance_id(), corners.difficult()});
    }
  }
  return all;
}

void check_box(const Box& box, Size image) {
  const auto slack = [](Index side) { return std::max(1.001F / static_cast<float>(side), 0.01F); };
  const float across = slack(image.width);
  const float down = slack(image.height);
  const bool is_inside =
      box.xmin >= -across && box.ymin >= -down && box.xmax <= 1 + across && box.ymax <= 1 + down;
  if (is_inside && box.within(kWholeImage).area() > 0) return;
  const Box shown = in_pixels(box, image);
  fail("the box from ({:g}, {:g}) to ({:g}, {:g}) is {} its image, which is {} wide and {} high",
       shown.xmin, shown.ymin, shown.xmax, shown.ymax, is_inside ? "empty in" : "outside",
       image.width, image.height);
}

Box in_pixels(const Box& box, Size image) {
  const auto width = static_cast<float>(image.width);
  const auto height = static_cast<float>(image.height);
  return {box.xmin * width, box.ymin * height, box.xmax * width, box.ymax * height};
}

}  // namespace learner
