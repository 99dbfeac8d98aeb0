#include "data/convert/archive.hpp"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>
#include <optional>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/process.hpp"

namespace learner::data {
namespace {

using Reader = Owned<archive*, archive_read_free>;

// libarchive gives names in the locale's encoding, and in the plain C one it drops accents.
class Utf8Names : Immovable {
 public:
  ~Utf8Names() { uselocale(before_); }

 private:
  Owned<locale_t, freelocale> locale_{newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)};
  locale_t before_ = uselocale(locale_.get());
};

// These filters are built in; others would start programs.
Reader new_reader() {
  Reader reader(archive_read_new());
  for (const auto support : {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
                             archive_read_support_filter_xz, archive_read_support_filter_zstd}) {
    support(reader.get());
  }
  return reader;
}

[[noreturn]] void refuse(const char* reason) {
  fail(
      "it is not a complete tar or zip archive ({}); download or pack it again, without a password",
      reason);
}

la_ssize_t check(const Reader& reader, la_ssize_t status) {
  if (status >= ARCHIVE_WARN && status != ARCHIVE_RETRY) return status;
  const char* text = archive_error_string(reader.get());
  refuse(text != nullptr ? text : "it is truncated");
}

void read_content(const Reader& reader, const std::function<void(std::string_view)>& take) {
  std::array<char, std::size_t{1} << 16> block;
  while (const la_ssize_t count = archive_read_data(reader.get(), block.data(), block.size())) {
    check_interrupt();
    check(reader, count < 0 ? ARCHIVE_FATAL : count);
    take({block.data(), static_cast<std::size_t>(count)});
  }
}

// Lets libarchive read a part of a file.
struct Window {
  static la_ssize_t read(archive* reader, void* window, const void** bytes) {
    // Small, because after each header of a plain tar the reader skips.
    constexpr std::size_t kBlockBytes = 8192;
    Window& self = *static_cast<Window*>(window);
    try {
      self.block = self.file.read(self.extent.offset + self.position,
                                  std::min(kBlockBytes, self.extent.bytes - self.position));
    } catch (const Error& error) {
      archive_set_error(reader, EIO, "%s", error.what());
      return ARCHIVE_FATAL;
    }
    self.position += self.block.size();
    *bytes = self.block.data();
    return std::ssize(self.block);
  }

  static la_int64_t seek(archive* /*reader*/, void* window, la_int64_t offset, int from) {
    Window& self = *static_cast<Window*>(window);
    const auto end = static_cast<la_int64_t>(self.extent.bytes);
    const auto here = static_cast<la_int64_t>(self.position);
    const la_int64_t start = from == SEEK_SET ? 0 : from == SEEK_CUR ? here : end;
    const la_int64_t position = start + std::clamp(offset, -start, end - start);
    self.position = position;
    return position;
  }

  static la_int64_t skip(archive* reader, void* window, la_int64_t count) {
    const auto before = static_cast<la_int64_t>(static_cast<Window*>(window)->position);
    return seek(reader, window, count, SEEK_CUR) - before;
  }

  const Descriptor& file;
  Extent extent;
  std::size_t position = 0;
  std::string block = {};
};

std::string normal_name(const Path& path) {
  std::string name = path.lexically_normal().relative_path();
  if (name.ends_with('/')) name.pop_back();
  return name == "." ? "" : name;
}

ArchiveEntry entry_of(archive_entry* header) {
  const char* path = archive_entry_pathname(header);
  const std::string name = normal_name(path != nullptr ? path : "");
  if (const char* target = archive_entry_hardlink(header)) {
    return {name, ArchiveEntry::Kind::link, normal_name(target)};
  }
  if (const char* target = archive_entry_symlink(header)) {
    return {name, ArchiveEntry::Kind::link, normal_name(Path(name).parent_path() / target)};
  }
  const bool is_folder = archive_entry_filetype(header) == AE_IFDIR;
  return {name, is_folder ? ArchiveEntry::Kind::folder : ArchiveEntry::Kind::file};
}

// A tar ends in some blocks of zeros. A download that stopped has none, or very many.
void check_tar_end(std::size_t bytes_after_members) {
  constexpr std::size_t kBlockBytes = 512;
  constexpr std::size_t kMostPadding = std::size_t{2} << 20;
  if (bytes_after_members < kBlockBytes || bytes_after_members > kMostPadding)
    refuse("its end is missing");
}

}  // namespace

void walk_archive(const Descriptor& file, Extent extent,
                  const std::function<std::size_t(std::string_view)>& spool,
                  const std::function<void(ArchiveEntry, std::size_t bytes_walked)>& visit) {
  const Utf8Names names;
  Window window{file, extent};
  const Reader reader = new_reader();
  archive_read_support_format_tar(reader.get());
  archive_read_support_format_zip(reader.get());
  archive_read_set_format_option(reader.get(), "tar", "read_concatenated_archives", "1");
  archive_read_set_seek_callback(reader.get(), Window::seek);
  check(reader,
        archive_read_open2(reader.get(), &window, nullptr, Window::read, Window::skip, nullptr));
  archive_entry* header = nullptr;
  std::optional<std::size_t> end_of_members;  // In a plain tar.
  while (check(reader, archive_read_next_header(reader.get(), &header)) != ARCHIVE_EOF) {
    ArchiveEntry entry = entry_of(header);
    const bool lies_plain =
        archive_filter_code(reader.get(), 0) == ARCHIVE_FILTER_NONE &&
        (archive_format(reader.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR &&
        archive_entry_sparse_count(header) == 0;
    if (lies_plain && static_cast<std::size_t>(archive_entry_size(header)) > extent.bytes)
      refuse("one of its members is larger than the archive");
    if (entry.kind == ArchiveEntry::Kind::file && lies_plain) {
      entry.extent = {extent.offset + archive_filter_bytes(reader.get(), 0),
                      static_cast<std::size_t>(archive_entry_size(header))};
    } else if (entry.kind == ArchiveEntry::Kind::file) {
      entry.is_spooled = true;
      entry.extent.offset = spool({});
      read_content(reader, [&](std::string_view bytes) { spool(bytes); });
      entry.extent.bytes = spool({}) - entry.extent.offset;
    }
    if (lies_plain)
      end_of_members = archive_filter_bytes(reader.get(), 0) + archive_entry_size(header);
    if (!entry.name.empty()) visit(std::move(entry), window.position);
  }
  if (end_of_members) check_tar_end(extent.bytes - *end_of_members);
}

std::string unpacked(const std::string& bytes) {
  if (bytes.empty()) return bytes;
  const Reader reader = new_reader();
  archive_read_support_format_raw(reader.get());
  check(reader, archive_read_open_memory(reader.get(), bytes.data(), bytes.size()));
  archive_entry* header = nullptr;
  check(reader, archive_read_next_header(reader.get(), &header));
  std::string content;
  read_content(reader, [&](std::string_view more) {
    if (content.append(more).size() > kMaxFileBytes)
      fail("it exceeds the limit of {} bytes", kMaxFileBytes);
  });
  return content;
}

}  // namespace learner::data
