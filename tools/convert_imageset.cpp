#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "convert/imageset.hpp"
#include "data_flags.hpp"

DEFINE_bool(gray, false, "store one channel in place of three");
DEFINE_bool(shuffle, false,
            "store the images in a random order; without a LIST, that is the default");
DEFINE_uint64(seed, 0, "the seed of that order and of the split (0)");
DEFINE_uint32(resize_height, 0, "resize to this height; needs --resize_width");
DEFINE_uint32(resize_width, 0, "resize to this width; needs --resize_height");
DEFINE_uint32(resize_shorter, 0, "resize the shorter side to this, and keep the proportions");
DEFINE_bool(check_size, false, "fail unless all images have one size");
DEFINE_bool(encoded, false,
            "store image files in place of pixels; unchanged, unless they are resized");
DEFINE_string(encode_type, "",
              "jpg or png, which implies --encoded; the default is each image's own");
DEFINE_string(labels, "", "number the classes as this labels.txt, or this database, does");
DEFINE_double(val_fraction, 0, "put this share of each class in a second database");
DEFINE_string(val_db, "", "the name of that database (DB_val)");
DEFINE_string(mean_file, "", "also write the mean image of DB to this file");

namespace {

using learner::fail;
using learner::UsageError;

std::string encoding() {
  std::string type = learner::to_lower(FLAGS_encode_type);
  if (type.starts_with('.')) type.erase(0, 1);
  if (type.empty()) return "";
  if (type == "jpg" || type == "jpeg") return "JPEG";
  if (type == "png") return "PNG";
  fail<UsageError>("--encode_type is \"{}\"; it must be jpg or png", FLAGS_encode_type);
}

learner::RecordOptions record_options() {
  if ((FLAGS_resize_height == 0) != (FLAGS_resize_width == 0)) {
    fail<UsageError>("give both --resize_height and --resize_width, or give --resize_shorter");
  }
  if (FLAGS_resize_height > 0 && FLAGS_resize_shorter > 0) {
    fail<UsageError>("give --resize_shorter, or --resize_height and --resize_width, not both");
  }
  const std::uint64_t height = std::max(FLAGS_resize_height, FLAGS_resize_shorter);
  if (height * std::max(FLAGS_resize_width, FLAGS_resize_shorter) > learner::kMaxImagePixels) {
    fail<UsageError>("a resized image has at most {} pixels", learner::kMaxImagePixels);
  }
  return {.grey = FLAGS_gray,
          .size = {FLAGS_resize_height, FLAGS_resize_width},
          .shorter_side = FLAGS_resize_shorter,
          .encoded = FLAGS_encoded || !encoding().empty(),
          .encoding = encoding()};
}

std::string val_database(const std::string& database) {
  if (!(FLAGS_val_fraction >= 0 && FLAGS_val_fraction < 1)) {
    fail<UsageError>("--val_fraction is {:g}; give a share below 1, such as 0.1",
                     FLAGS_val_fraction);
  }
  if (FLAGS_val_db.empty()) return database.substr(0, database.find_last_not_of('/') + 1) + "_val";
  if (FLAGS_val_fraction == 0) fail<UsageError>("--val_db needs --val_fraction");
  return FLAGS_val_db;
}

// Each of the two forms is the other with a word too many or too few.
void check_words(const std::vector<std::string>& words) {
  if (words[1].empty() || words.back().empty()) fail<UsageError>("LIST and DB must not be empty");
  if (words[0] == "true" || words[0] == "false")
    fail<UsageError>("write a flag's value after `=`, as in --shuffle=false");
  std::error_code error;
  if (words.size() == 3 && std::filesystem::is_directory(words[1], error)) {
    fail<UsageError>("{} is a folder, not a list; give FOLDER DB, or ROOT LIST DB", words[1]);
  }
  for (const std::string& word : words) {
    if (words.size() == 3 || !(word.ends_with(".txt") || word.ends_with(".csv"))) continue;
    fail<UsageError>("{} looks like a list, which needs three words: ROOT LIST DB", word);
  }
}

void convert_imageset(const std::vector<std::string>& words) {
  check_backend();
  check_words(words);
  const bool has_list = words.size() == 3;
  const bool chooses_order = !gflags::GetCommandLineFlagInfoOrDie("shuffle").is_default;
  learner::convert_imageset({.root = words.front(),
                             .list = has_list ? words[1] : "",
                             .database = words.back(),
                             .labels = FLAGS_labels,
                             .record = record_options(),
                             .shuffles = chooses_order ? FLAGS_shuffle : !has_list,
                             .seed = FLAGS_seed,
                             .checks_size = FLAGS_check_size,
                             .val_fraction = FLAGS_val_fraction,
                             .val_database = val_database(words.back()),
                             .mean_file = FLAGS_mean_file,
                             .overwrites = FLAGS_overwrite,
                             .threads = chosen_threads()});
}

}  // namespace

int main(int argc, char** argv) {
  const learner::cli::Usage usage{
      "convert_imageset [FLAGS] (FOLDER | ROOT LIST) DB",
      "Writes images as an LMDB. Each subfolder of FOLDER is a class; or each line of LIST is a\n"
      "path under ROOT and a label. FOLDER or ROOT may be a tar, a tar of tars or a zip.",
      {"resize_shorter", "resize_height", "resize_width", "encoded", "encode_type", "gray",
       "labels", "val_fraction", "val_db", "mean_file", "shuffle", "seed", "check_size",
       "overwrite", "threads", "backend"},
      "convert_imageset --resize_shorter 256 --encoded --val_fraction 0.1 photos photos_lmdb"};
  return learner::cli::run_tool(argc, argv, usage, 2, 3, convert_imageset);
}
