#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "base/text_file.hpp"
#include "caffe/format/sample.hpp"
#include "data/convert/imageset.hpp"

namespace learner::data {

// What the readers of annotation formats give to the converter.

struct AnnotatedImage {
  struct Object {
    std::string name;  // Of its class.
    ops::Box box;      // In pixels.
    bool is_difficult = false;
    std::optional<float> area = {};
    std::vector<caffe::Joint> joints = {};
    bool is_numbered = false;  // The name is the number of its class.
  };

  std::string where;                     // The annotation's file, and its place there.
  std::vector<std::string> files;        // The names under which the image may be found.
  std::optional<caffe::Size> size = {};  // As the annotation states it.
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
ops::Box turned_box(const ops::Box& box, float degrees);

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

struct AnnosetOptions {
  enum class Kind { boxes, keypoints };

  Path root, annotations, database;
  Path labels = {};               // Without it, the annotations name the classes.
  std::optional<Kind> kind = {};  // Without it, keypoints if there are any.
  std::string format = {};  // Of the files that a list names; by default, each one's extension.
  Encoding encoding = {};
  RecordOptions record = {.encoded = true};
  // The SSD fork's: the shorter side grows to the first, and the longer one shrinks to the second.
  Index least_side = 0, most_side = 0;
  bool checks_size = false;
  bool shuffles = false;
  bool skips_broken = false;
  bool overwrites = false;
  int threads = 1;
};

// Writes an LMDB of AnnotatedDatums: one for each image, or with keypoints for each person.
void convert_annoset(const AnnosetOptions& options);

}  // namespace learner::data
