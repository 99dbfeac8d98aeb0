#include "cli/command_line.hpp"
#include "convert/annoset.hpp"
#include "data_flags.hpp"

DEFINE_string(anno_type, "", "detection or keypoints; the default is keypoints if there are any");
DEFINE_string(labels, "", "number the classes as this labels.txt, label map or database does");
DEFINE_string(label_map_file, "", "the SSD fork's name for --labels");
DEFINE_bool(gray, false, "give the net one channel in place of three");
DEFINE_bool(shuffle, false, "store the images in a random order");
DEFINE_bool(skip_broken, false, "leave out images with a broken annotation, and list them");

namespace {

using learner::AnnosetOptions;

std::optional<AnnosetOptions::Kind> chosen_kind() {
  if (FLAGS_anno_type.empty()) return std::nullopt;
  if (FLAGS_anno_type == "detection") return AnnosetOptions::Kind::boxes;
  if (FLAGS_anno_type == "keypoints") return AnnosetOptions::Kind::keypoints;
  learner::fail<learner::UsageError>("--anno_type is \"{}\"; it must be detection or keypoints",
                                     FLAGS_anno_type);
}

void convert_annoset(const std::vector<std::string>& words) {
  check_backend();
  learner::convert_annoset({.root = words[0],
                            .annotations = words[1],
                            .database = words[2],
                            .labels = FLAGS_labels.empty() ? FLAGS_label_map_file : FLAGS_labels,
                            .kind = chosen_kind(),
                            .grey = FLAGS_gray,
                            .shuffles = FLAGS_shuffle,
                            .skips_broken = FLAGS_skip_broken,
                            .overwrites = FLAGS_overwrite,
                            .threads = chosen_threads()});
}

}  // namespace

int main(int argc, char** argv) {
  const learner::cli::Usage usage{
      "convert_annoset [FLAGS] ROOT ANNOTATIONS DB",
      "Writes the images under ROOT with their boxes or keypoints as an LMDB. ANNOTATIONS is "
      "COCO's\n"
      "or MPII's JSON, a folder of Pascal VOC's XML, or a list of VOC ids or of images and XML "
      "files.",
      {"anno_type", "labels", "label_map_file", "gray", "shuffle", "skip_broken", "overwrite",
       "threads", "backend"},
      "convert_annoset --shuffle VOC2007 VOC2007/ImageSets/Main/trainval.txt trainval_lmdb"};
  return learner::cli::run_tool(argc, argv, usage, 3, 3, convert_annoset);
}
