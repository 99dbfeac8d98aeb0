#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/programs/image_flags.hpp"
#include "data/convert/imageset.hpp"

DEFINE_bool(shuffle, false,
            "store the images in a random order; without a LIST, that is the default");
DEFINE_uint64(seed, 0, "the random seed for shuffling and for the validation split (0)");
DEFINE_uint32(resize_shorter, 0, "resize the shorter side to this, and keep the aspect ratio");
DEFINE_string(labels, "", "number the classes as this labels.txt, or this database, does");
DEFINE_double(val_fraction, 0, "put this fraction of each class in a validation database");
DEFINE_string(val_db, "", "the name of the validation database (DB_val)");
DEFINE_string(mean_file, "", "also write the mean image of DB to this file");

namespace learner::cli {
namespace {

std::string val_database(const std::string& database) {
  if (!(FLAGS_val_fraction >= 0 && FLAGS_val_fraction < 1)) {
    fail<UsageError>("--val_fraction is {:g}; give a fraction below 1, such as 0.1",
                     FLAGS_val_fraction);
  }
  if (FLAGS_val_db.empty()) return database.substr(0, database.find_last_not_of('/') + 1) + "_val";
  if (FLAGS_val_fraction == 0) fail<UsageError>("--val_db needs --val_fraction");
  return FLAGS_val_db;
}

// One argument too many or too few turns one form of the command into the other.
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
    fail<UsageError>("{} looks like a list, which needs three arguments: ROOT LIST DB", word);
  }
}

void convert(const std::vector<std::string>& words) {
  check_backend();
  check_words(words);
  const bool has_list = words.size() == 3;
  const bool chooses_order = !gflags::GetCommandLineFlagInfoOrDie("shuffle").is_default;
  data::convert_imageset({.root = words.front(),
                          .list = has_list ? words[1] : "",
                          .database = words.back(),
                          .labels = FLAGS_labels,
                          .record = record_options(FLAGS_resize_shorter),
                          .shuffles = chooses_order ? FLAGS_shuffle : !has_list,
                          .seed = FLAGS_seed,
                          .checks_size = FLAGS_check_size,
                          .val_fraction = FLAGS_val_fraction,
                          .val_database = val_database(words.back()),
                          .mean_file = FLAGS_mean_file,
                          .skips_broken = FLAGS_skip_broken,
                          .encoding = text_encoding(),
                          .overwrites = FLAGS_overwrite,
                          .threads = chosen_threads()});
}

int run(int argc, char** argv) {
  const Usage usage{
      "convert_imageset [FLAGS] (FOLDER | ROOT LIST) DB",
      "Writes images as an LMDB. Each subfolder of FOLDER is a class; or each line of LIST is a\n"
      "path under ROOT and a label. FOLDER or ROOT may be a tar, a tar of tars or a zip.",
      {"resize_shorter", "resize_height", "resize_width", "encoded", "encode_type", "gray",
       "labels", "val_fraction", "val_db", "mean_file", "shuffle", "seed", "check_size",
       "skip_broken", "encoding", "overwrite", "threads", "backend"},
      "convert_imageset --resize_shorter 256 --encoded --val_fraction 0.1 photos photos_lmdb"};
  return run_tool(argc, argv, usage, 2, 3, convert);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
