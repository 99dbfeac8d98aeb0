#include <glog/logging.h>

#include "base/outputs.hpp"
#include "cli/commands.hpp"
#include "cli/flags.hpp"
#include "runs/page.hpp"

namespace learner::cli {

int report_command(const std::vector<std::string>& words) {
  if (words.empty())
    fail<UsageError>("name a run's folder, as in `learner report snapshots/net_run`");
  std::vector<runs::Run> all;
  all.reserve(words.size());
  for (const std::string& folder : words) all.push_back(runs::read_run(folder));
  const Path output =
      is_given("output") ? Path(FLAGS_output) : all.front().folder / runs::kReportFile;
  prepare_output(output);
  write_output(output, report_page(all));
  LOG(INFO) << "Wrote " << output.string();
  return 0;
}

}  // namespace learner::cli
