#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "format/origin.hpp"

namespace learner {

constexpr std::size_t kMaxPrototxtBytes = std::size_t{64} << 20;

// Parses Protobuf text into `message`. Errors give `file`, the line and the nearest known name.
Origin parse_prototxt(const std::string& text, const Path& file, google::protobuf::Message& message,
                      const JobFiles& files = {});

Origin read_prototxt(const Path& file, google::protobuf::Message& message, const JobFiles& files);

std::string read_prototxt_text(const Path& file, const JobFiles& files);

std::string prototxt_of(const google::protobuf::Message& message);

// Skips unknown fields, so it serves only to explain an error. False if the text is malformed.
bool parse_known_fields(const std::string& text, google::protobuf::Message& message);

}  // namespace learner
