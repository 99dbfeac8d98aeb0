#pragma once

#include <learner.pb.h>

#include <set>
#include <string>

#include "caffe/format/schema.hpp"
#include "data/sources/class_names.hpp"
#include "data/sources/database_reader.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

// The metadata that our tools store with a database. It is in files beside data.mdb, and also after
// that file's last page, where LMDB does not look.

constexpr const char* kInfoFile = "info.prototxt";
constexpr const char* kLabelsFile = "labels.txt";
constexpr const char* kSkippedFile = "skipped.txt";

// The content of kInfoFile, with its format version.
std::string info_text(wire::DatabaseInfo info);
// The bytes that go after the last page.
std::string trailer_bytes(const wire::DatabaseInfo& info, const ClassNames& classes);

// `file` is the file that marks the database. Both results are empty for a database made by other
// tools.
wire::DatabaseInfo stored_info(const Path& file);
// The user may edit kLabelsFile, so that file takes precedence.
ClassNames stored_classes(const Path& file);

// The colours in which a layer wants its encoded records.
Colours colours_of(const caffe::LayerParameter& param);

// The settings apply only to an encoded datum.
std::unique_ptr<Picture> picture_of(caffe::Datum datum, Colours colours, Flaws flaws,
                                    ExifRotation rotation = ExifRotation::applied);

// A record that is parsed, but neither decoded nor checked.
struct StoredRecord {
  // Its label, or the classes of its boxes. A Record's float would round a large label.
  std::set<int> labels() const;
  // The SSD fork also wraps an image and its label in an AnnotatedDatum.
  bool is_of_one_class() const;

  caffe::Datum datum;
  std::optional<caffe::AnnotatedDatum> annotated = {};  // Without its datum.
};

// An LMDB or a LevelDB of Datums or AnnotatedDatums.
class Database : public Source {
 public:
  // `colours` applies to encoded records. With as_stored, they are read as grey only if none is in
  // colour, and with alpha only if all have it.
  explicit Database(const Path& path, Colours colours = Colours::as_stored,
                    const JobFiles& job = {});

  Index size() const override { return reader_->size(); }
  caffe::RecordFormat format() const override;
  Record read(Index number) const override;
  std::string describe(Index number) const override;
  std::uint64_t fingerprint() const override { return reader_->fingerprint(); }
  void prefetch(Index number) const override { reader_->prefetch(number); }
  std::optional<int> label(Index number) const override;
  ClassNames classes() const override;
  // Empty for a database made by other tools.
  wire::DatabaseInfo storage() const override { return info_; }
  bool has_image_files() const override;

  // Replaces the database's own class names. A record with an object of any other class then counts
  // as damaged.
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

}  // namespace learner::data
