#include "caffe/format/prototxt.hpp"

#include <fmt/format.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <tuple>

#include "base/error.hpp"
#include "base/text.hpp"
#include "caffe/format/hdf5.hpp"
#include "weights.pb.h"

namespace learner::caffe {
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
        "there is a non-ASCII character outside a quoted string; replace typographic quotes, "
        "dashes and no-break spaces with plain ones";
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

using namespace std::string_view_literals;

bool names_file(std::string_view field) {
  constexpr std::array kFields{
      "file_name"sv,       "labels"sv,     "mean_file"sv,        "net"sv,       "root_folder"sv,
      "snapshot_prefix"sv, "source"sv,     "test_net"sv,         "train_net"sv, "weights"sv,
      "label_map_file"sv,  "vocabulary"sv, "vocabulary_output"sv};
  return std::ranges::count(kFields, field) > 0;
}

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

// Protobuf's printers write an apostrophe, and each byte outside ASCII, as an escape. `rest`
// follows a backslash.
bool is_printed_escape(std::string_view rest, char quote) {
  const auto is_octal = [](char c) { return c >= '0' && c <= '7'; };
  if (rest.starts_with('\'')) return quote == '"';
  if (rest.size() < 4 || !std::all_of(rest.begin(), rest.begin() + 3, is_octal)) return false;
  // A folder may be called "2017", but a character of UTF-8 has at least two bytes.
  return rest[0] == '3' && rest.substr(3).starts_with("\\2");
}

// Moves the string at the start of `rest` to `out`.
void take_string(std::string_view& rest, bool is_path, std::string& out) {
  const char quote = rest[0];
  const auto take = [&](std::size_t count) {
    out += rest.substr(0, count);
    rest.remove_prefix(std::min(count, rest.size()));
  };
  take(1);
  // A Windows network share starts with two backslashes, written as they are or doubled.
  if (is_path && rest.starts_with(R"(\\)")) out += '/';
  while (!rest.empty() && rest[0] != quote && rest[0] != '\n') {
    if (rest[0] != '\\') {
      take(1);
    } else if (!is_path || is_printed_escape(rest.substr(1), quote)) {
      // A character's first byte says how many follow: \30 to \33 one, \34 and \35 two, \36 three.
      const bool is_octal = is_path && rest[1] == '3';
      take(is_octal ? 4 * std::max((rest[2] - '0') / 2 + 1, 2) : 2);
    } else {
      out += '/';
      rest.remove_prefix(std::min(rest.find_first_not_of('\\'), rest.size()));
    }
  }
  take(1);
}

struct Description {
  const char *name, *place;
};

Description describe(FileKind kind) {
  constexpr std::array<Description, 5> kKinds{{{"a net", "--model, or a solver's `net`"},
                                               {"a solver", "--solver"},
                                               {"a .caffemodel", "--weights"},
                                               {"a .solverstate", "--snapshot"},
                                               {"a .binaryproto", "mean_file"}}};
  return kKinds[static_cast<std::size_t>(kind)];
}

std::optional<FileKind> kind_of_text(const std::string& text) {
  if (caffe::NetParameter net;
      parse_known_fields(text, net) && net.layer_size() + net.layers_size() > 0)
    return FileKind::net;
  if (caffe::SolverParameter solver;
      parse_known_fields(text, solver) && (solver.has_base_lr() || solver.has_net()))
    return FileKind::solver;
  return std::nullopt;
}

std::optional<FileKind> kind_of_file(const std::string& bytes) {
  if (bytes.find('\0') == std::string::npos) {
    if (const std::optional<FileKind> kind = kind_of_text(bytes)) return kind;
  }
  if (is_hdf5(bytes)) {
    const Hdf5Image image(bytes);
    if (image.has("learned_net")) return FileKind::solver_state;
    return image.has("data") ? std::optional(FileKind::weights) : std::nullopt;
  }
  if (wire::WeightsFile weights;
      weights.ParseFromString(bytes) && weights.layer_size() + weights.v1_layer_size() > 0)
    return FileKind::weights;
  if (caffe::SolverState state;
      state.ParseFromString(bytes) && state.has_iter() && state.has_learned_net())
    return FileKind::solver_state;
  if (caffe::BlobProto blob; blob.ParseFromString(bytes) && !blob.data().empty())
    return FileKind::blob;
  return std::nullopt;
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

void anchor_paths(pb::Message& message, const Path& file) {
  const pb::Reflection& access = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  const auto anchored = [&](const std::string& path) {
    return (file.parent_path() / path).string();
  };
  for (const pb::FieldDescriptor* field : fields) {
    const bool is_message = field->cpp_type() == pb::FieldDescriptor::CPPTYPE_MESSAGE;
    const bool is_path =
        field->cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING && names_file(field->name());
    for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i) {
      if (is_message) anchor_paths(*access.MutableRepeatedMessage(&message, field, i), file);
      if (is_path)
        access.SetRepeatedString(&message, field, i,
                                 anchored(access.GetRepeatedString(message, field, i)));
    }
    if (field->is_repeated()) continue;
    if (is_message) anchor_paths(*access.MutableMessage(&message, field), file);
    if (is_path) access.SetString(&message, field, anchored(access.GetString(message, field)));
  }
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
    refuse_other_kind(text, file, std::nullopt);
    fail("{} is a binary file, where a prototxt was expected", file.string());
  }
  return text;
}

Origin read_prototxt(const Path& file, pb::Message& message, const JobFiles& files) {
  return parse_prototxt(read_prototxt_text(file, files), file, message, files);
}

std::string with_forward_slashes(const std::string& text) {
  if (text.find('\\') == std::string::npos) return text;
  std::string out;
  std::string_view field;
  for (std::string_view rest = text; !rest.empty();) {
    if (rest[0] == '"' || rest[0] == '\'') {
      take_string(rest, names_file(field), out);
      continue;
    }
    std::size_t length = rest[0] == '#' ? std::min(rest.find('\n'), rest.size()) : 1;
    if (is_in_word(rest[0])) {
      length = std::ranges::find_if_not(rest, is_in_word) - rest.begin();
      field = rest.substr(0, length);
    }
    out += rest.substr(0, length);
    rest.remove_prefix(length);
  }
  return out;
}

std::string name_of(FileKind kind) { return describe(kind).name; }

void refuse_other_kind(const std::string& bytes, const Path& file, std::optional<FileKind> wanted,
                       const char* otherwise) {
  const std::string expected = wanted ? name_of(*wanted) : otherwise;
  if (bytes.starts_with("version https://git-lfs.")) {
    fail("{} is a Git LFS pointer, where {} was expected; fetch the file with `git lfs pull`",
         file.string(), expected);
  }
  const std::optional<FileKind> kind =
      with_context(file.string(), [&] { return kind_of_file(bytes); });
  if (!kind || kind == wanted) return;
  fail("{} is {}, where {} was expected; give this kind of file to {}", file.string(),
       name_of(*kind), expected, describe(*kind).place);
}

}  // namespace learner::caffe
