#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/error.hpp"
#include "base/text_file.hpp"

namespace learner::caffe {

// The position of a protobuf message in a user's file, so that an error can give the line of any of
// its fields. Fields are named by paths such as "convolution_param.group" or "bottom[1]".
class Origin {
 public:
  // Line 0 marks a field that came from --set.
  using Lines = std::map<std::string, int>;

  Origin() = default;
  Origin(Path file, Lines lines, JobFiles files);

  const Path& file() const { return file_; }
  // Where the file was read from. The files that it names are read from there too.
  const JobFiles& files() const { return files_; }

  // The origin of a message inside this one.
  Origin child(const std::string& field) const;

  // "net.prototxt:41". A field that is not in the file gets the line of the message around it.
  std::string where(const std::string& field = "") const;

  template <class... Values>
  [[noreturn]] void fail(const std::string& field, fmt::format_string<Values...> format,
                         Values&&... values) const {
    learner::fail("{}: {}", where(field), fmt::format(format, std::forward<Values>(values)...));
  }

  // Finds the file or folder that a field names.
  Path find(const std::string& field, const std::string& name, std::string_view what) const;

  // Records that --set replaced a field of the outermost message.
  void mark_overridden(const std::string& field);

 private:
  Path file_;
  JobFiles files_;
  std::shared_ptr<const Lines> lines_ = std::make_shared<Lines>();
  std::string prefix_;
};

// An error in one field of the layer being built. build_net adds the file, line and layer.
struct FieldError : Error {
  FieldError(std::string field, const std::string& message)
      : Error(message), field(std::move(field)) {}
  std::string field;
};

template <class... Values>
[[noreturn]] void fail_in(std::string field, fmt::format_string<Values...> format,
                          Values&&... values) {
  throw FieldError(std::move(field), fmt::format(format, std::forward<Values>(values)...));
}

// Returns the value of a field, and throws unless it is within the bounds.
template <class T>
T within(const std::string& field, T value, double least, double most) {
  if (value >= least && value <= most) return value;
  fail_in(field, "{} is {}; it must be from {:g} to {:g}", field.substr(field.rfind('.') + 1),
          value, least, most);
}

// "field[index]".
std::string indexed(const std::string& field, int index);

}  // namespace learner::caffe
