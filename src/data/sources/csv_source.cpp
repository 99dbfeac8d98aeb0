#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/files.hpp"
#include "base/text.hpp"
#include "data/sources/source.hpp"
#include "data/sources/table.hpp"

namespace learner::data {
namespace {

using Param = caffe::CSVDataParameter;

constexpr Index kMostRows = Index{1} << 20;  // Per window.

using SeriesColumns = google::protobuf::RepeatedPtrField<wire::Series::Column>;

class Windows : public Source {
 public:
  Windows(Path file, wire::Series series, const Param& param)
      : file_(std::move(file)),
        series_(std::move(series)),
        window_(param.window()),
        horizon_(param.horizon()) {
    const int rows = series_.lines_size();
    std::vector<int> holes_before{0};
    for (int row = 0; row < rows; ++row) {
      const auto is_empty = [&](const auto& column) { return std::isnan(column.values(row)); };
      holes_before.push_back(holes_before.back() +
                             (std::ranges::any_of(series_.targets(), is_empty) ? 1 : 0));
    }
    const auto row_at = [&](double share) { return std::lround(share * rows); };
    const Index first = std::max(carry_forward() + window_, row_at(param.begin()));
    Index over_gaps = 0;
    for (Index row = first; row + horizon_ <= row_at(param.end()); ++row) {
      if (holes_before[row + horizon_] != holes_before[row]) continue;
      const auto gap = std::ranges::upper_bound(series_.gaps(), row - window_);
      const bool spans_gap = gap != series_.gaps().end() && *gap < row + horizon_;
      over_gaps += spans_gap ? 1 : 0;
      if (!spans_gap) targets_.push_back(static_cast<int>(row));
    }
    const std::string left_out =
        over_gaps == 0 ? ""
                       : fmt::format(
                             ". {} would span a gap in time or a repeated time, first in line {}; "
                             "span_gaps: true keeps them",
                             counted(over_gaps, "window"), series_.lines(series_.gaps(0)));
    if (targets_.empty()) {
      fail("its {} are too few, between begin and end, for a window of {} followed by {}{}",
           counted(rows, "row"), window_, counted(horizon_, "full row"), left_out);
    }
    LOG(INFO) << fmt::format("{} gives {} from {}, with {}; {} filled from the row above{}",
                             file_.string(), counted(std::ssize(targets_), "window"),
                             counted(rows, "row"), series_.description(),
                             counted(filled_, "empty cell"), left_out);
  }

  Index size() const override { return std::ssize(targets_); }

  caffe::RecordFormat format() const override {
    const Index targets = series_.targets_size();
    return {std::nullopt,
            {{series_.inputs_size(), window_}, {targets, horizon_}, {targets, window_}}};
  }

  Record read(Index number) const override {
    Record record;
    const auto add = [&](const SeriesColumns& columns, Index first, Index count) {
      for (const auto& column : columns) {
        const float* start = column.values().data() + first;
        record.values.insert(record.values.end(), start, start + count);
      }
    };
    add(series_.inputs(), targets_[number] - window_, window_);
    add(series_.targets(), targets_[number], horizon_);
    add(series_.targets(), targets_[number] - window_, window_);
    return record;
  }

  std::string describe(Index number) const override {
    return fmt::format("the window before line {} of {}", series_.lines(targets_[number]),
                       file_.string());
  }

  std::vector<std::string> vocabulary() const override {
    return {series_.input_headings().begin(), series_.input_headings().end()};
  }

  std::uint64_t fingerprint() const override { return checksum(series_.SerializeAsString()); }

 private:
  // A later value would leak the future. Returns the first row in which all columns have a value.
  Index carry_forward() {
    Index first_full = 0;
    for (SeriesColumns* columns : {series_.mutable_inputs(), series_.mutable_targets()}) {
      for (wire::Series::Column& stored : *columns) {
        const std::span column(stored.mutable_values()->mutable_data(), stored.values_size());
        for (Index row = 0; row < std::ssize(column); ++row) {
          if (!std::isnan(column[row])) continue;
          if (row > 0) column[row] = column[row - 1];
          if (std::isnan(column[row])) first_full = std::max(first_full, row + 1);
          if (!std::isnan(column[row]) && columns == &series_.inputs()) ++filled_;
        }
      }
    }
    return first_full;
  }

  Path file_;
  wire::Series series_;
  Index window_, horizon_;
  Index filled_ = 0;
  std::vector<int> targets_;  // The first row after each window.
};

// A record is a window of the table's rows.
std::shared_ptr<const Source> open_csv(const SourceRequest& request) {
  const caffe::LayerSpec& layer = request.layer;
  const wire::Vocabulary* known = request.vocabulary;
  std::vector<std::string> trained;
  if (known != nullptr) trained.assign(known->words().begin(), known->words().end());
  const Param& param = layer.param.csv_data_param();
  caffe::within<Index>("csv_data_param.window", param.window(), 1, kMostRows);
  caffe::within<Index>("csv_data_param.horizon", param.horizon(), 1, kMostRows);
  caffe::within("csv_data_param.end", param.end(),
                caffe::within("csv_data_param.begin", param.begin(), 0, 1), 1);
  const JobFiles& job = layer.origin.files();
  const Path file = job.find(param.source(), layer.origin.file(), "the table");
  wire::Series series;
  series.ParseFromString(
      job.once([&] { return read_series(file, param, trained).SerializeAsString(); }));
  return with_context(file.string(),
                      [&] { return std::make_shared<Windows>(file, std::move(series), param); });
}

const RegisterSource kCsvData({.name = "CSVData",
                               .type = {"csv_data_param", caffe::SourceType::Content::table},
                               .tops = {1, 3},
                               .open = open_csv});

}  // namespace
}  // namespace learner::data
