#pragma once

// What the readers of annotation formats give to the converter.

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/person.hpp"
#include "base/sample.hpp"
#include "base/text_file.hpp"

namespace learner {

struct AnnotatedImage {
  struct Object {
    std::string name;  // Of its class.
    Box box;           // In pixels.
    bool is_difficult = false;
    std::optional<float> area = {};
    std::vector<Joint> joints = {};
    bool is_numbered = false;  // The name is the number of its class.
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

// CVAT gives a turned box as it was before, with the degrees by which it turns about its centre.
// This is the upright box around it.
Box turned_box(const Box& box, float degrees);

// A file with the objects of one image, in Pascal VOC's XML or the SSD fork's JSON. They add the
// image's name, if the file has one, to its `files`.
void read_voc_file(const Path& file, AnnotatedImage& image);
void read_json_file(const Path& file, const Encoding& encoding, AnnotatedImage& image);

// One XML file, a folder of them, or a list with "IMAGE FILE" or a VOC id on each line. Its paths
// count from `root`. `format` is "xml", "json" or "txt", or empty for each file's extension.
AnnotationSet read_annotation_files(const Path& path, const Path& root, const std::string& format,
                                    const Encoding& encoding);

// COCO's format, or MPII's list of people.
AnnotationSet read_json_annotations(const Path& file, const Encoding& encoding);

}  // namespace learner
