#include "cli/command_line.hpp"
#include "cli/programs/image_flags.hpp"
#include "data/convert/annoset.hpp"
#include "data/convert/imageset.hpp"

DEFINE_string(anno_type, "",
              "detection, keypoints or classification; by default keypoints if there are any");
DEFINE_string(
    label_type, "",
    "xml, json or txt: the format of the listed annotation files; by default their extension");
DEFINE_bool(check_label, true,
            "accepted for the SSD fork's scripts; a name with two labels is always an error");
DEFINE_uint32(min_dim, 0, "enlarge an image until its shorter side has this length");
DEFINE_uint32(max_dim, 0, "shrink an image until its longer side has this length");
DEFINE_string(labels, "", "number the classes as this labels.txt, label map or database does");
DEFINE_string(label_map_file, "", "the SSD fork's name for --labels");
DEFINE_bool(shuffle, false, "store the images in a random order");

namespace learner::cli {
namespace {

std::optional<data::AnnosetOptions::Kind> chosen_kind() {
  if (FLAGS_anno_type.empty()) return std::nullopt;
  if (FLAGS_anno_type == "detection") return data::AnnosetOptions::Kind::boxes;
  if (FLAGS_anno_type == "keypoints") return data::AnnosetOptions::Kind::keypoints;
  fail<UsageError>("--anno_type is \"{}\"; it must be detection, keypoints or classification",
                   FLAGS_anno_type);
}

void convert(const std::vector<std::string>& words) {
  check_backend();
  if (!FLAGS_label_type.empty() && FLAGS_label_type != "xml" && FLAGS_label_type != "json" &&
      FLAGS_label_type != "txt")
    fail<UsageError>("--label_type is \"{}\"; it must be xml, json or txt", FLAGS_label_type);
  const std::string labels = FLAGS_labels.empty() ? FLAGS_label_map_file : FLAGS_labels;
  const bool has_dims = FLAGS_min_dim > 0 || FLAGS_max_dim > 0;
  data::RecordOptions record = record_options(0);
  if (gflags::GetCommandLineFlagInfoOrDie("encoded").is_default && !record.resizes() && !has_dims)
    record.encoded = true;
  if (FLAGS_anno_type == "classification") {
    if (has_dims)
      fail<UsageError>(
          "--min_dim and --max_dim are for boxes; convert_imageset has --resize_shorter");
    return data::convert_imageset({.root = words[0],
                                   .list = words[1],
                                   .database = words[2],
                                   .labels = labels,
                                   .record = record,
                                   .shuffles = FLAGS_shuffle,
                                   .checks_size = FLAGS_check_size,
                                   .skips_broken = FLAGS_skip_broken,
                                   .encoding = text_encoding(),
                                   .overwrites = FLAGS_overwrite,
                                   .threads = chosen_threads()});
  }
  data::convert_annoset({.root = words[0],
                         .annotations = words[1],
                         .database = words[2],
                         .labels = labels,
                         .kind = chosen_kind(),
                         .format = FLAGS_label_type,
                         .encoding = text_encoding(),
                         .record = record,
                         .least_side = FLAGS_min_dim,
                         .most_side = FLAGS_max_dim,
                         .checks_size = FLAGS_check_size,
                         .shuffles = FLAGS_shuffle,
                         .skips_broken = FLAGS_skip_broken,
                         .overwrites = FLAGS_overwrite,
                         .threads = chosen_threads()});
}

int run(int argc, char** argv) {
  const Usage usage{
      "convert_annoset [FLAGS] ROOT ANNOTATIONS DB",
      "Writes the images under ROOT with their boxes or keypoints as an LMDB. ANNOTATIONS is "
      "COCO's\n"
      "or MPII's JSON, a folder of Pascal VOC's XML, or a list of VOC ids or of images and their "
      "files.",
      {"anno_type", "labels", "label_map_file", "gray", "shuffle", "skip_broken", "encoding",
       "label_type", "check_label", "min_dim", "max_dim", "resize_height", "resize_width",
       "check_size", "encoded", "encode_type", "overwrite", "threads", "backend"},
      "convert_annoset --shuffle VOC2007 VOC2007/ImageSets/Main/trainval.txt trainval_lmdb"};
  return run_tool(argc, argv, usage, 3, 3, convert);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
