#include "data/csv_source.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "data/series.hpp"

namespace learner {
namespace {

using Param = caffe::CSVDataParameter;

constexpr std::size_t kMaxTableBytes = std::size_t{256} << 20;
constexpr Index kMostRows = Index{1} << 20;  // Of a window.

// The hour that repeats when clocks go back is ordinary; many equal times are several series.
void check_steps(const Series& series, const Path& file) {
  constexpr Index kRowsForEachRepeat = 20;
  std::vector<double> steps;
  double latest = series.times.front();
  for (std::size_t i = 1; i < series.times.size(); ++i) {
    steps.push_back(std::max(series.times[i] - latest, 0.0));
    latest = std::max(latest, series.times[i]);
  }
  const auto report = [&](const auto& is_odd, const char* what) {
    const Index count = std::ranges::count_if(steps, is_odd);
    if (count == 0) return std::string();
    return fmt::format("{} {}, first in line {}", counted(count, "time"), what,
                       series.lines[std::ranges::find_if(steps, is_odd) - steps.begin() + 1]);
  };
  const std::string repeats = report([](double step) { return step == 0; }, "repeated");
  if (std::ranges::count(steps, 0.0) > 1 + std::ssize(steps) / kRowsForEachRepeat)
    fail("it has {}; give each series a column, or set time_column", repeats);
  LOG_IF(WARNING, !repeats.empty()) << file.string() << " has " << repeats;
  if (steps.empty()) return;
  std::vector<double> sorted = steps;
  std::ranges::sort(sorted);
  const double usual = sorted[sorted.size() / 2];
  const std::string gaps = report([&](double step) { return step > 1.5 * usual; }, "after a gap");
  LOG_IF(WARNING, !gaps.empty()) << fmt::format("{} has {}. Windows count rows, and so span gaps",
                                                file.string(), gaps);
}

class Windows : public Source {
 public:
  Windows(Path file, Series series, const Param& param)
      : file_(std::move(file)),
        series_(std::move(series)),
        window_(param.window()),
        horizon_(param.horizon()) {
    const Index rows = std::ssize(series_.lines);
    std::vector<Index> holes_before{0};
    for (Index row = 0; row < rows; ++row) {
      const auto is_empty = [&](const Series::Column& column) { return std::isnan(column[row]); };
      holes_before.push_back(holes_before.back() +
                             std::ranges::count_if(series_.targets, is_empty));
    }
    const auto row_at = [&](double share) {
      return std::lround(share * static_cast<double>(rows));
    };
    const Index first = std::max(carry_forward() + window_, row_at(param.begin()));
    for (Index row = first; row + horizon_ <= row_at(param.end()); ++row) {
      if (holes_before[row + horizon_] == holes_before[row]) targets_.push_back(row);
    }
    if (targets_.empty()) {
      fail("its {} give no window of {} with {} after it, between begin and end",
           counted(rows, "row"), window_, counted(horizon_, "full row"));
    }
    LOG(INFO) << fmt::format("{} gives {} from {}, with {}; {} filled from the row above",
                             file_.string(), counted(std::ssize(targets_), "window"),
                             counted(rows, "row"), series_.columns, counted(filled_, "empty cell"));
  }

  Index size() const override { return std::ssize(targets_); }

  RecordFormat format() const override {
    const Index targets = std::ssize(series_.targets);
    return {std::nullopt,
            {{std::ssize(series_.inputs), window_}, {targets, horizon_}, {targets, window_}}};
  }

  Record read(Index number) const override {
    Record record;
    const auto add = [&](const std::vector<Series::Column>& columns, Index first, Index count) {
      for (const Series::Column& column : columns)
        record.values.insert(record.values.end(), &column[first], &column[first] + count);
    };
    add(series_.inputs, targets_[number] - window_, window_);
    add(series_.targets, targets_[number], horizon_);
    add(series_.targets, targets_[number] - window_, window_);
    return record;
  }

  std::string describe(Index number) const override {
    return fmt::format("the window before line {} of {}", series_.lines[targets_[number]],
                       file_.string());
  }

  std::uint64_t fingerprint() const override {
    std::uint64_t sum = 0;
    for (const Series::Column& column : series_.inputs)
      sum = checksum({reinterpret_cast<const char*>(column.data()), column.size() * sizeof(float)},
                     sum);
    return sum;
  }

 private:
  // A later value would give the future away. Gives the first row in which all columns have one.
  Index carry_forward() {
    Index first_full = 0;
    for (std::vector<Series::Column>* columns : {&series_.inputs, &series_.targets}) {
      for (Series::Column& column : *columns) {
        for (Index row = 0; row < std::ssize(column); ++row) {
          if (!std::isnan(column[row])) continue;
          if (row > 0) column[row] = column[row - 1];
          if (std::isnan(column[row])) first_full = std::max(first_full, row + 1);
          if (!std::isnan(column[row]) && columns == &series_.inputs) ++filled_;
        }
      }
    }
    return first_full;
  }

  Path file_;
  Series series_;
  Index window_, horizon_;
  Index filled_ = 0;
  std::vector<Index> targets_;  // The first row after each window.
};

}  // namespace

std::shared_ptr<const Source> open_csv(const LayerSpec& layer) {
  const Param& param = layer.param.csv_data_param();
  within<Index>("csv_data_param.window", param.window(), 1, kMostRows);
  within<Index>("csv_data_param.horizon", param.horizon(), 1, kMostRows);
  within("csv_data_param.end", param.end(), within("csv_data_param.begin", param.begin(), 0, 1), 1);
  const JobFiles& job = layer.origin.files();
  const Path file = job.find(param.source(), layer.origin.file(), "the table");
  const std::string text = job.read_text(file, kMaxTableBytes);
  return with_context(file.string(), [&] {
    Series series = read_series(text, param);
    check_steps(series, file);
    return std::make_shared<Windows>(file, std::move(series), param);
  });
}

}  // namespace learner
