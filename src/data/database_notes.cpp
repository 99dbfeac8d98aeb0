#include "data/database_notes.hpp"

#include <cstring>
#include <optional>

#include "base/checksum.hpp"
#include "base/descriptor.hpp"
#include "base/error.hpp"
#include "base/shape.hpp"
#include "format/prototxt.hpp"

namespace learner {
namespace {

constexpr std::uint32_t kInfoVersion = 3;
constexpr std::size_t kPageBytes = 4096;

// The last bytes of the file. The message stands before them.
struct TrailerEnd {
  static constexpr std::uint64_t kMark = 0x3172'656e'7261'656c;  // "learner1".

  std::uint64_t bytes, checksum, mark;
};

std::optional<wire::DatabaseTrailer> read_trailer(const Path& path) {
  const Descriptor file(path);
  TrailerEnd end{};
  if (file.size() < sizeof(end)) return std::nullopt;
  const std::size_t before = file.size() - sizeof(end);
  std::memcpy(&end, file.read(before, sizeof(end)).data(), sizeof(end));
  if (end.mark != TrailerEnd::kMark || end.bytes > before) return std::nullopt;
  const std::string bytes = file.read(before - end.bytes, end.bytes);
  wire::DatabaseTrailer trailer;
  // Another program may have added records over its start.
  if (checksum(bytes) != end.checksum || !trailer.ParseFromString(bytes)) return std::nullopt;
  return trailer;
}

}  // namespace

std::string info_text(wire::DatabaseInfo info) {
  info.set_format_version(kInfoVersion);
  return prototxt_of(info);
}

std::string trailer_bytes(const wire::DatabaseInfo& info, const ClassNames& classes) {
  wire::DatabaseTrailer trailer;
  *trailer.mutable_info() = info;
  trailer.mutable_info()->set_format_version(kInfoVersion);
  for (const std::string& name : classes.names()) trailer.add_class_names(name);
  std::string bytes = trailer.SerializeAsString();
  const TrailerEnd end{bytes.size(), checksum(bytes), TrailerEnd::kMark};
  bytes.append(reinterpret_cast<const char*>(&end), sizeof(end));
  return bytes.insert(0, round_up(bytes.size(), kPageBytes) - bytes.size(), '\0');
}

wire::DatabaseInfo stored_info(const Path& file) {
  wire::DatabaseInfo info;
  const Path beside = file.parent_path() / kInfoFile;
  std::error_code error;
  if (std::filesystem::exists(beside, error)) read_prototxt(beside, info, {});
  const std::uint32_t version = info.format_version();
  // The file beside it may be another database's.
  if (const auto trailer = read_trailer(file)) info = trailer->info();
  if (std::max(version, info.format_version()) > kInfoVersion)
    fail("{}: a later release of learner made this database; use that",
         (version > kInfoVersion ? beside : file).string());
  return info;
}

ClassNames stored_classes(const Path& file) {
  const Path labels = file.parent_path() / kLabelsFile;
  const std::optional<wire::DatabaseTrailer> trailer = read_trailer(file);
  std::error_code error;
  // It need not belong to its folder: it may have another name, or have replaced another data.mdb.
  wire::DatabaseInfo beside = trailer ? trailer->info() : wire::DatabaseInfo();
  if (const Path info = file.parent_path() / kInfoFile;
      trailer && std::filesystem::exists(info, error)) {
    beside.Clear();
    read_prototxt(info, beside, {});
  }
  const bool belongs =
      !trailer || (file.filename() == "data.mdb" &&
                   beside.classes_checksum() == trailer->info().classes_checksum());
  if (belongs && std::filesystem::exists(labels, error))
    return std::filesystem::is_empty(labels, error) ? ClassNames() : ClassNames::read(labels);
  if (!trailer) return {};
  return {{trailer->class_names().begin(), trailer->class_names().end()}, file};
}

}  // namespace learner
