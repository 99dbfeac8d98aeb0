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
    std::string name;  // The name of its class.
    ops::Box box;      // In pixels.
    bool is_difficult = false;
    std::optional<float> area = {};
    std::vector<caffe::Joint> joints = {};
    bool is_numbered = false;  // Whether the name is a class number.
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
  bool has_other_joints = false;  // Whether some class has different joints from these.
};

// CVAT stores a rotated box as the unrotated box and an angle in degrees about its centre. This
// returns the axis-aligned box around the rotated one.
ops::Box turned_box(const ops::Box& box, float degrees);

// These read a file with the objects of one image, in Pascal VOC's XML or the SSD fork's JSON. They
// add the image's name, if the file has one, to its `files`.
void read_voc_file(const Path& file, AnnotatedImage& image);
void read_json_file(const Path& file, const Encoding& encoding, AnnotatedImage& image);

// Reads one XML file, a folder of them, or a list with "IMAGE FILE" or a VOC id on each line. Its
// paths are relative to `root`. `format` is "xml", "json" or "txt", or empty for each file's
// extension.
AnnotationSet read_annotation_files(const Path& path, const Path& root, const std::string& format,
                                    const Encoding& encoding);

// COCO's format, or MPII's list of people.
AnnotationSet read_json_annotations(const Path& file, const Encoding& encoding);

struct AnnosetOptions {
  enum class Kind { boxes, keypoints };

  Path root, annotations, database;
  Path labels = {};               // Without it, the annotations name the classes.
  std::optional<Kind> kind = {};  // Without it, keypoints if there are any.
  // The format of the files that a list names; by default, each file's extension.
  std::string format = {};
  Encoding encoding = {};
  RecordOptions record = {.encoded = true};
  // As in the SSD fork, the shorter side is enlarged to least_side, and the longer side is shrunk
  // to most_side.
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
