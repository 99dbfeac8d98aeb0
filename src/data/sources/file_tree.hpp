#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace learner::data {

// The files under a folder or in an archive, by their relative names. Any thread may read.
class FileTree {
 public:
  virtual ~FileTree() = default;

  // All names that are not hidden, in no particular order. The name of a folder ends in a slash.
  virtual std::vector<std::string> names() const = 0;
  // The tree's own name for a file, if it has that one.
  virtual std::optional<std::string> locate(const std::string& name) const = 0;
  // Errors do not name the file.
  std::string read(const std::string& name) const { return read_start(name, SIZE_MAX); }
  virtual std::string read_start(const std::string& name, std::size_t bytes) const = 0;
  // Like Source::prefetch.
  virtual void prefetch(const std::string& name) const = 0;
  // For messages.
  virtual std::string describe(const std::string& name) const = 0;

  // Locates a file that a list names, perhaps as another system spells it, or without its
  // extension.
  std::optional<std::string> find(const std::string& listed) const;
  // For a missing file: a hint that names a file which a shorter path would find, or else an empty
  // string.
  std::string shorter_path_hint(const std::string& listed) const;

 protected:
  // Throws if that is more than may be read at once.
  static std::size_t checked_size(std::size_t bytes);
};

class Folder : public FileTree {
 public:
  // As in Caffe, the root is prepended to each name unchanged, but a folder gets its trailing slash
  // if it lacks one.
  explicit Folder(std::string root);

  std::vector<std::string> names() const override;
  std::optional<std::string> locate(const std::string& name) const override;
  std::string read_start(const std::string& name, std::size_t bytes) const override;
  void prefetch(const std::string& name) const override;
  std::string describe(const std::string& name) const override;

 private:
  std::optional<std::string> locate_from_above(const std::string& name) const;

  std::string root_;
};

// Whether a file or a folder on the way to it starts with a dot, or is clutter that an operating
// system creates.
bool is_hidden(std::string_view name);

bool has_image_extension(std::string_view name);

}  // namespace learner::data
