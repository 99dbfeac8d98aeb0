#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/owned.hpp"

namespace learner {

// An open file. Any thread may read it.
class Descriptor : Immovable {
 public:
  // `flags` are open(2)'s. A failure leaves errno, and is_open() false.
  Descriptor(std::filesystem::path path, int flags);
  // Opens for reading, or throws.
  explicit Descriptor(std::filesystem::path path);
  ~Descriptor();

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }
  std::size_t size() const;

  // Throws if the file ends sooner.
  std::string read(std::size_t offset, std::size_t count) const;
  // A failure leaves errno.
  bool write(std::string_view bytes) const;

  // Turns off the kernel's read-ahead, which would fetch bytes that are for other ranks.
  void expect_random_reads() const;
  // Starts to fetch these bytes, and does not wait for them.
  void prefetch(std::size_t offset, std::size_t count) const;

 private:
  std::filesystem::path path_;
  int number_;
};

}  // namespace learner
