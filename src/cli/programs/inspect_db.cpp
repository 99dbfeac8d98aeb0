#include "base/outputs.hpp"
#include "base/text.hpp"
#include "cli/command_line.hpp"
#include "cli/programs/data_flags.hpp"
#include "data/convert/inspect.hpp"

DEFINE_string(sheet, "", "draw some records and their labels in this PNG file");

namespace learner::cli {
namespace {

void inspect_db(const std::vector<std::string>& words) {
  if (!FLAGS_sheet.empty() && !to_lower(FLAGS_sheet).ends_with(".png"))
    fail<UsageError>("--sheet must name a .png file");
  const data::Database database(words[0]);
  const data::ClassNames classes = database.classes();
  if (!FLAGS_sheet.empty()) prepare_output(FLAGS_sheet, existing_unless(FLAGS_overwrite));
  const data::Inspection inspection = data::inspect(database, classes, chosen_threads());
  fmt::print("{}", inspection.summary);
  std::fflush(stdout);
  if (!FLAGS_sheet.empty()) write_output(FLAGS_sheet, data::draw_contact_sheet(database, classes));
  if (inspection.damaged == 0) return;
  fail("{} has {}; convert it again", words[0], counted(inspection.damaged, "damaged record"));
}

int run(int argc, char** argv) {
  const Usage usage{"inspect_db [FLAGS] DB",
                    "Reads every record, and prints counts, shapes, labels and damaged records.",
                    {"sheet", "overwrite", "threads"},
                    "inspect_db --sheet samples.png train_lmdb"};
  return run_tool(argc, argv, usage, 1, 1, inspect_db);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
