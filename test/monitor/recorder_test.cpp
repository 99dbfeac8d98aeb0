#include <cmath>

#include "monitor/report.hpp"
#include "monitor/run_folder.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::monitor {
namespace {

void record(const Path& folder, Index first, Index end, double loss) {
  Recorder recorder(folder);
  Opening opening{.folder = folder, .description = {}, .continues = first > 0};
  opening.description.starts.emplace_back().step = first;
  recorder.open(opening);
  for (Index step = first; step < end; ++step)
    recorder.add({.step = step, .values = {{"loss", loss}}});
}

TEST_CASE("a resumed run's metrics replace those from its first step on", "[monitor]") {
  const testing::Scratch scratch;
  record(scratch / "run", 0, 500, 1);
  record(scratch / "run", 300, 400, 2);
  const Run run = read_run(scratch / "run");
  REQUIRE(run.metrics.size() == 400);
  for (Index step = 0; step < 400; ++step) {
    CHECK(run.metrics[step].step == step);
    CHECK(run.metrics[step].values.at("loss") == (step < 300 ? 1 : 2));
  }
  CHECK(run.description.value().starts.size() == 2);
  CHECK(std::ranges::count(read_file(scratch / "run/superseded.jsonl"), '\n') == 200);
}

TEST_CASE("no values make a chart of numbers that are not finite, or a large one", "[monitor]") {
  const std::vector<std::vector<double>> cases{{0},
                                               {0, 0},
                                               {5, 5},
                                               {-3e38, 3e38},
                                               {1e-45, 2e-45},
                                               {1, NAN, INFINITY, 2},
                                               std::vector<double>(100000, 1)};
  for (const std::vector<double>& losses : cases) {
    Run run;
    for (const double loss : losses) {
      const std::string line =
          to_text({.step = std::ssize(run.metrics), .values = {{"loss", loss}}});
      run.metrics.push_back(parse_metrics(line).value());
    }
    const std::string page = report_page({run});
    CHECK_THAT(page,
               Catch::Contains("<polyline") && !Catch::Contains("nan") && !Catch::Contains("inf"));
    CHECK(page.size() < 20000);
  }
}

}  // namespace
}  // namespace learner::monitor
