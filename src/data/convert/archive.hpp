#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/files.hpp"
#include "data/sources/file_tree.hpp"

namespace learner::data {

// Some bytes of a file.
struct Extent {
  std::size_t offset, bytes;
};

struct ArchiveEntry {
  enum class Kind { file, folder, link };

  std::string name;  // Normal: without "./" or a last slash.
  Kind kind;
  std::string target = {};  // Of a link, as a name in the archive.
  // A file's bytes are either in the archive's own file, or have been unpacked to the spool.
  bool is_spooled = false;
  Extent extent = {};
};

// Walks a tar, plain or compressed, or a zip, that lies in `extent` of `file`. The members of a
// plain tar are not read. `spool` appends some bytes to a file, and returns where they start.
void walk_archive(const Descriptor& file, Extent extent,
                  const std::function<std::size_t(std::string_view)>& spool,
                  const std::function<void(ArchiveEntry, std::size_t bytes_walked)>& visit);

// What gzip or a like program packed, or the bytes themselves if they are not packed.
std::string unpacked(const std::string& bytes);

// The files of a folder, an archive, or a folder in one, as in "pets.zip/train". Where it holds
// archives in place of subfolders, as ImageNet's does, each of those stands for a subfolder. What
// is compressed is unpacked to a nameless file in `scratch`.
std::unique_ptr<FileTree> open_tree(const std::string& root, const Path& scratch);

// The name without ".tar", ".tar.gz", ".zip" or the like; empty if it has no such ending.
std::string_view archive_stem(std::string_view name);

}  // namespace learner::data
