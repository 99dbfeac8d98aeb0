#pragma once

#include <google/protobuf/message.h>

#include <optional>
#include <string>

#include "base/files.hpp"
#include "caffe/format/origin.hpp"

namespace learner::caffe {

constexpr std::size_t kMaxPrototxtBytes = std::size_t{64} << 20;

// Parses Protobuf text into `message`. Errors give `file`, the line and the nearest known name.
Origin parse_prototxt(const std::string& text, const Path& file, google::protobuf::Message& message,
                      const JobFiles& files = {});

Origin read_prototxt(const Path& file, google::protobuf::Message& message, const JobFiles& files);

std::string read_prototxt_text(const Path& file, const JobFiles& files);

std::string prototxt_of(const google::protobuf::Message& message);

// Skips unknown fields, so it serves only to explain an error. False if the text is malformed.
bool parse_known_fields(const std::string& text, google::protobuf::Message& message);

// Replaces single or doubled backslashes with slashes in the fields that name files. Protobuf would
// refuse "C:\data", and find a tab in "data\train".
std::string with_forward_slashes(const std::string& text);

// Puts the folder of `file` before each relative path in the message.
void anchor_paths(google::protobuf::Message& message, const Path& file);

// The kinds of file that users mix up.
enum class FileKind { net, solver, weights, solver_state, blob };

// "a .caffemodel".
std::string name_of(FileKind kind);

// Call this when a file could not be read as the wanted kind. Throws if it is another kind of file,
// or a Git LFS pointer. `otherwise` names what is wanted if that is no FileKind.
void refuse_other_kind(const std::string& bytes, const Path& file, std::optional<FileKind> wanted,
                       const char* otherwise = "a prototxt");

}  // namespace learner::caffe
