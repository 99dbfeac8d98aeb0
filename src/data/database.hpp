#pragma once

#include <set>

#include "caffe.pb.h"
#include "data/database_notes.hpp"
#include "data/database_reader.hpp"
#include "data/source.hpp"

namespace learner {

// The settings apply to an encoded one.
std::unique_ptr<Picture> picture_of(caffe::Datum datum, Colours colours, Flaws flaws,
                                    ExifRotation rotation = ExifRotation::applied);

// A record that is parsed, but neither decoded nor checked.
struct StoredRecord {
  // Its label, or the classes of its boxes. A Record's float would round a large label.
  std::set<int> labels() const;
  // The SSD fork also wraps an image and its label so.
  bool is_of_one_class() const;

  caffe::Datum datum;
  std::optional<caffe::AnnotatedDatum> annotated = {};  // Without its datum.
};

// An LMDB or a LevelDB of Datums or AnnotatedDatums.
class Database : public Source {
 public:
  // `colours` applies to encoded records. As stored, they are all grey only if none is in colour,
  // and have alpha only if all have.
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
  bool has_image_files() const override;

  // They take the place of its own names, and an object of any other class is then damage.
  void expect_classes(ClassNames classes) { expected_ = std::move(classes); }

  std::string key(Index number) const override { return reader_->key(number); }
  StoredRecord stored(Index number) const;
  Record record_of(StoredRecord stored, Flaws flaws = Flaws::tolerated) const;
  const Path& file() const { return reader_->file(); }

 private:
  Colours usual_colours() const;
  bool has_upright_boxes(const StoredRecord& stored) const;

  const Path path_;
  const std::unique_ptr<const DatabaseReader> reader_;
  wire::DatabaseInfo info_;
  Colours colours_;
  ClassNames expected_;
};

}  // namespace learner
