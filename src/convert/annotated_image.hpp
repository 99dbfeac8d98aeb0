#pragma once

// What the readers of annotation formats give to the converter.

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/person.hpp"
#include "base/sample.hpp"

namespace learner {

struct AnnotatedImage {
  struct Object {
    std::string name;  // Of its class.
    Box box;           // In pixels.
    bool is_difficult = false;
    std::optional<float> area = {};
    std::vector<Joint> joints = {};
  };

  std::string where;               // The annotation's file, and its place there.
  std::vector<std::string> files;  // The names under which the image may be found.
  std::optional<Size> size = {};   // As the annotation states it.
  std::vector<Object> objects = {};
  std::string complaint = {};  // What is wrong with the annotation, if anything.
};

struct AnnotationSet {
  std::vector<AnnotatedImage> images;
  std::vector<std::string> classes = {};  // Empty if the format lists none.
  std::vector<std::string> joint_names = {};
  bool has_other_joints = false;  // Some class has, than those.
};

// One of Pascal VOC's XML files, a folder of them, or a list with "IMAGE XML" or a VOC id on each
// line. Its paths count from `root`.
AnnotationSet read_voc(const Path& path, const Path& root);

// COCO's format, or MPII's list of people.
AnnotationSet read_json_annotations(const Path& file);

}  // namespace learner
