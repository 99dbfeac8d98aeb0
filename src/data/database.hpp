#pragma once

#include <set>

#include "caffe.pb.h"
#include "data/database_reader.hpp"
#include "data/source.hpp"

namespace learner {

// The files that stand beside data.mdb in a database that our tools made.
constexpr const char* kInfoFile = "info.prototxt";
constexpr const char* kLabelsFile = "labels.txt";
constexpr const char* kSkippedFile = "skipped.txt";

// The content of kInfoFile, with its format version.
std::string info_text(wire::DatabaseInfo info);

// The settings apply to an encoded one.
std::unique_ptr<Picture> picture_of(caffe::Datum datum, Colours colours, Flaws flaws,
                                    ExifRotation rotation = ExifRotation::applied);

// A record that is parsed, but neither decoded nor checked.
struct StoredRecord {
  // Its label, or the classes of its boxes. A Record's float would round a large label.
  std::set<int> labels() const;

  caffe::Datum datum;
  std::optional<caffe::AnnotatedDatum> annotated = {};  // Without its datum.
};

// An LMDB or a LevelDB of Datums or AnnotatedDatums.
class Database : public Source {
 public:
  // `colours` applies to encoded records. As stored, they are all grey only if none is in colour.
  explicit Database(const Path& path, Colours colours = Colours::as_stored,
                    const JobFiles& job = {});

  Index size() const override { return reader_->size(); }
  RecordFormat format() const override;
  Record read(Index number) const override;
  std::string describe(Index number) const override;
  std::uint64_t fingerprint() const override { return reader_->fingerprint(); }
  void prefetch(Index number) const override { reader_->prefetch(number); }
  std::optional<int> label(Index number) const override;
  ClassNames classes() const override;
  // Empty for a database from elsewhere.
  wire::DatabaseInfo storage() const override { return info_; }

  // They take the place of its own names, and an object of any other class is then damage.
  void expect_classes(ClassNames classes) { expected_ = std::move(classes); }

  std::string key(Index number) const { return reader_->key(number); }
  StoredRecord stored(Index number) const;
  Record record_of(StoredRecord stored, Flaws flaws = Flaws::tolerated) const;
  const Path& file() const { return reader_->file(); }

 private:
  Colours usual_colours() const;

  const Path path_;
  const std::unique_ptr<const DatabaseReader> reader_;
  wire::DatabaseInfo info_;
  Colours colours_;
  ClassNames expected_;
};

}  // namespace learner
