#include "format/prototxt.hpp"

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <tuple>

#include "base/text.hpp"
#include "format/roles.hpp"
#include "format/windows_paths.hpp"

namespace learner {
namespace {

namespace pb = google::protobuf;

// Far above the nesting of any Caffe message, and far below what would overflow the stack.
constexpr int kMaxNesting = 64;

struct FirstError : pb::io::ErrorCollector {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int at_line, int at_column, absl::string_view message) override {
#else
  void AddError(int at_line, int at_column, const std::string& message) override {
#endif
    if (!text.empty()) return;
    line = at_line + 1;
    column = at_column;
    text = message;
  }

  int line = 0;
  int column = 0;
  std::string text;
};

std::vector<std::string> quoted_words(const std::string& message) {
  const std::vector<std::string> pieces = split(message, '"');
  std::vector<std::string> words;
  for (std::size_t i = 1; i < pieces.size(); i += 2) words.push_back(pieces[i]);
  return words;
}

// Protobuf reports a bad word at the token after it, which may be lines further on.
int line_of_word(const std::string& text, const FirstError& error, const std::string& word) {
  std::size_t line_start = 0;
  for (int line = 1; line < error.line; ++line) line_start = text.find('\n', line_start) + 1;
  const std::size_t at = text.rfind(word, line_start + error.column);
  if (at == std::string::npos) return error.line;
  return 1 + static_cast<int>(std::ranges::count(std::string_view(text).substr(0, at), '\n'));
}

std::string unknown_field(const pb::Descriptor& message, const std::string& name) {
  std::vector<std::string> fields;
  fields.reserve(message.field_count());
  for (int i = 0; i < message.field_count(); ++i) fields.emplace_back(message.field(i)->name());
  return fmt::format("{} has no field \"{}\"{}", message.name(), name, did_you_mean(name, fields));
}

[[noreturn]] void report(const FirstError& error, const std::string& text, const Path& file) {
  const std::vector<std::string> words = quoted_words(error.text);
  std::string message = error.text;
  int line = error.line;
  if (words.size() == 2 && message.find("has no field named") != std::string::npos) {
    line = line_of_word(text, error, words[1]);
    if (const auto* type = pb::DescriptorPool::generated_pool()->FindMessageTypeByName(words[0])) {
      message = unknown_field(*type, words[1]);
    }
  } else if (words.size() == 2 && message.starts_with("Unknown enumeration value")) {
    line = line_of_word(text, error, words[0]);
    message = fmt::format("\"{}\" is not a value of \"{}\"", words[0], words[1]);
  } else if (message.find("non ascii") != std::string::npos) {
    message =
        "a character outside ASCII stands outside quotes; replace typographic quotes, dashes and "
        "no-break spaces with plain ones";
  }
  if (line < 1) fail("{}: {}", file.string(), message);
  fail("{}:{}: {}", file.string(), line, message);
}

void collect_lines(const pb::Message& message, const pb::TextFormat::ParseInfoTree& tree,
                   const std::string& prefix, Origin::Lines& lines) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    const int count = repeated ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count; ++i) {
      const int index = repeated ? i : -1;
      const int line = tree.GetLocation(field, index).line;
      if (line < 0) break;  // A list in brackets has one position for all its values.
      const std::string name(field->name());
      const std::string path = prefix + (repeated ? indexed(name, i) : name);
      lines[path] = line + 1;
      if (field->cpp_type() != pb::FieldDescriptor::CPPTYPE_MESSAGE) continue;
      if (const auto* inner = tree.GetTreeForNested(field, index)) {
        collect_lines(repeated ? reflection.GetRepeatedMessage(message, field, i)
                               : reflection.GetMessage(message, field),
                      *inner, path + ".", lines);
      }
    }
  }
}

}  // namespace

Origin parse_prototxt(const std::string& text, const Path& file, pb::Message& message,
                      const JobFiles& files) {
  FirstError error;
  pb::TextFormat::ParseInfoTree tree;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree);
  parser.SetRecursionLimit(kMaxNesting);
  const std::string plain = with_forward_slashes(text);
  if (!parser.ParseFromString(plain, &message)) report(error, plain, file);
  Origin::Lines lines;
  collect_lines(message, tree, "", lines);
  return {file, std::move(lines), files};
}

std::string prototxt_of(const pb::Message& message) {
  std::string text;
  std::ignore = pb::TextFormat::PrintToString(message, &text);
  return text;
}

bool parse_known_fields(const std::string& text, pb::Message& message) {
  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kMaxNesting);
  return parser.ParseFromString(with_forward_slashes(text), &message);
}

std::string read_prototxt_text(const Path& file, const JobFiles& files) {
  std::string text = files.once([&] { return read_lenient_text(file, kMaxPrototxtBytes); });
  if (text.find('\0') != std::string::npos) {
    refuse_other_role(text, file, std::nullopt);
    fail("{} is a binary file, where a prototxt was expected", file.string());
  }
  return text;
}

Origin read_prototxt(const Path& file, pb::Message& message, const JobFiles& files) {
  return parse_prototxt(read_prototxt_text(file, files), file, message, files);
}

}  // namespace learner
