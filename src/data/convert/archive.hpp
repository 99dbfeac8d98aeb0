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

  std::string name;  // Normalised: without "./" or a trailing slash.
  Kind kind;
  std::string target = {};  // A link's target, as a name in the archive.
  // A file's bytes are either in the archive's own file, or have been unpacked to the spool.
  bool is_spooled = false;
  Extent extent = {};
};

// Walks a tar, plain or compressed, or a zip, that lies in `extent` of `file`. The members of a
// plain tar are not read. `spool` appends some bytes to a file, and returns where they start.
void walk_archive(const Descriptor& file, Extent extent,
                  const std::function<std::size_t(std::string_view)>& spool,
                  const std::function<void(ArchiveEntry, std::size_t bytes_walked)>& visit);

// Decompresses gzip or a similar format. Uncompressed bytes are returned unchanged.
std::string unpacked(const std::string& bytes);

// The files of a folder, an archive, or a folder in one, as in "pets.zip/train". Where it holds
// archives instead of subfolders, as ImageNet's does, each of those stands for a subfolder.
// Compressed data is unpacked to an unnamed temporary file in `scratch`.
std::unique_ptr<FileTree> open_tree(const std::string& root, const Path& scratch);

// The name without ".tar", ".tar.gz", ".zip" or the like; empty if it has no such ending.
std::string_view archive_stem(std::string_view name);

}  // namespace learner::data
