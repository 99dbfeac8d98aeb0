#include <fmt/ranges.h>
#include <glog/logging.h>

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "base/files.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "data/sources/source.hpp"

namespace learner::data {

using caffe::LayerSpec;

namespace {

using TextParam = caffe::TextDataParameter;

constexpr std::size_t kMaxTextBytes = std::size_t{1} << 30;
constexpr Index kMostWords = Index{1} << 24;  // Word numbers are stored as floats.
constexpr Index kMostSteps = 1 << 16;
constexpr const char* kEndOfLine = "<eos>";
constexpr const char* kUnknown = "<unk>";
constexpr int kEndOfLineNumber = 0;
constexpr int kUnknownNumber = 1;

using Visit = std::function<void(const std::string&)>;

// Among characters, any run of white space is one blank.
void for_words_of_line(std::string_view rest, TextParam::Tokens tokens, const Visit& visit) {
  using Kind = Character::Kind;
  std::string word;
  Kind last = Kind::space;
  while (!rest.empty()) {
    const bool is_unknown = tokens == TextParam::WORDS && rest.starts_with(kUnknown);
    const Character next = take_character(rest);
    const Kind before = std::exchange(last, next.kind);
    if (next.kind == Kind::space) continue;
    const bool joins =
        tokens == TextParam::SPACED
            ? before != Kind::space
            : tokens == TextParam::WORDS && before == Kind::word && next.kind == before;
    if (!joins && !word.empty()) {
      visit(std::exchange(word, {}));
      if (tokens == TextParam::CHARACTERS && before == Kind::space) visit(" ");
    }
    word += tokens == TextParam::WORDS ? next.lower_case() : std::string(next.text);
    if (!is_unknown) continue;
    word = kUnknown;
    rest.remove_prefix(word.size() - 1);
  }
  if (word.empty()) return;
  visit(word);
  visit(kEndOfLine);
}

void for_words(std::string_view rest, TextParam::Tokens tokens, const Visit& visit) {
  constexpr Index kWordsInStride = 1 << 16;
  Index count = 0;
  const Visit counting = [&](const std::string& word) {
    if (++count % kWordsInStride == 0) note_progress();
    visit(word);
  };
  while (!rest.empty()) {
    const std::size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    for_words_of_line(composed(rest.substr(0, end)), tokens, counting);
    rest.remove_prefix(std::min(end + 1, rest.size()));
  }
}

std::string read_text(const LayerSpec& layer, const Path& file) {
  std::string text = layer.origin.files().read_text(
      file, {layer.param.text_data_param().encoding(), "text_data_param.encoding"}, kMaxTextBytes);
  if (text.find('\0') != std::string::npos) fail("{} is not plain text", file.string());
  return text;
}

std::vector<std::string> words_of(const LayerSpec& layer, const wire::Vocabulary& trained) {
  if (const TextParam::Tokens tokens = layer.param.text_data_param().tokens();
      tokens != trained.tokens()) {
    caffe::fail_in("text_data_param.tokens", "tokens is {}, but the weights were trained with {}",
                   TextParam::Tokens_Name(tokens), TextParam::Tokens_Name(trained.tokens()));
  }
  return {trained.words().begin(), trained.words().end()};
}

// No text starts as the list of vocabulary_output does.
bool is_word_list(std::string_view text) {
  return split(text.substr(0, 12), '\n') == std::vector<std::string>{kEndOfLine, kUnknown};
}

// It never overwrites a text, and it keeps an existing word list, which earlier weights may need.
void write_word_list(const Path& file, const std::vector<std::string>& words) {
  const std::string list = fmt::format("{}\n", fmt::join(words, "\n"));
  std::error_code absent;
  const std::string old = std::filesystem::is_regular_file(file, absent) ? read_file(file) : "";
  if (old == list) return;
  if (!old.empty() && !is_word_list(old))
    fail("vocabulary_output names {}, which is not a list of words; choose another file",
         file.string());
  if (!old.empty()) write_output(first_free_name(file.string() + ".old"), old);
  prepare_output(file, Existing::renewed);
  write_output(file, list, Existing::renewed);
}

// Equally frequent words are ordered by their bytes.
std::vector<std::string> read_vocabulary(const LayerSpec& layer, const Path& file, Index size) {
  std::string text = read_text(layer, file);
  std::ranges::replace(text, '\r', '\n');
  if (is_word_list(text)) {
    std::vector<std::string> listed = split(text, '\n');
    listed.resize(std::min(std::ssize(listed), size));
    return listed;
  }
  std::unordered_map<std::string, Index> counts;
  for_words(text, layer.param.text_data_param().tokens(),
            [&](const std::string& word) { ++counts[word]; });
  if (counts.empty()) fail("{} has no words", file.string());
  std::vector<std::pair<Index, std::string>> ranked;
  for (const auto& [word, count] : counts) {
    if (word != kEndOfLine && word != kUnknown) ranked.emplace_back(-count, word);
  }
  std::ranges::sort(ranked);
  std::vector<std::string> words{kEndOfLine, kUnknown};
  for (auto& [rank, word] : ranked) {
    if (std::ssize(words) < size) words.push_back(std::move(word));
  }
  return words;
}

class Text : public Source {
 public:
  Text(Path file, std::vector<int> words, Index steps, std::vector<std::string> vocabulary)
      : file_(std::move(file)),
        words_(std::move(words)),
        steps_(steps),
        vocabulary_(std::move(vocabulary)) {}

  std::vector<std::string> vocabulary() const override { return vocabulary_; }

  Index size() const override { return (std::ssize(words_) - 1) / steps_; }

  caffe::RecordFormat format() const override {
    return {std::nullopt, {{steps_}, {steps_}, {steps_}}};
  }

  Record read(Index number) const override {
    const auto first = words_.begin() + number * steps_;
    Record record;
    for (const auto from : {first, first + 1})
      record.values.insert(record.values.end(), from, from + steps_);
    record.values.resize(3 * steps_, 1);
    if (number == 0) record.values[2 * steps_] = 0;
    return record;
  }

  std::string describe(Index number) const override {
    return fmt::format("words {} to {} of {}", number * steps_ + 1, (number + 1) * steps_,
                       file_.string());
  }

  std::uint64_t fingerprint() const override {
    return checksum({reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(int)});
  }

 private:
  Path file_;
  std::vector<int> words_;
  Index steps_;
  std::vector<std::string> vocabulary_;
};

// A record is the next `steps` words.
std::shared_ptr<const Source> open_text(const SourceRequest& request) {
  const LayerSpec& layer = request.layer;
  const wire::Vocabulary* trained = request.vocabulary;
  const TextParam& param = layer.param.text_data_param();
  const JobFiles& job = layer.origin.files();
  const auto steps = caffe::within<Index>("text_data_param.steps", param.steps(), 1, kMostSteps);
  if (param.vocabulary().empty() && trained == nullptr)
    fail(
        "it needs a vocabulary; give the training text, so that all nets number the words in the "
        "same way");
  const Path file = job.find(param.source(), layer.origin.file(), "the text");
  const auto most = caffe::within<Index>("text_data_param.vocabulary_size", param.vocabulary_size(),
                                         3, kMostWords);
  std::vector<std::string> known =
      trained == nullptr
          ? read_vocabulary(
                layer, job.find(param.vocabulary(), layer.origin.file(), "the vocabulary"), most)
          : words_of(layer, *trained);
  std::unordered_map<std::string, int> numbers;
  for (int i = 0; i < std::ssize(known); ++i) numbers[known[i]] = i;

  std::vector<int> words{kEndOfLineNumber};  // So that the first word is predicted too.
  for_words(read_text(layer, file), param.tokens(), [&](const std::string& word) {
    const auto found = numbers.find(word);
    words.push_back(found == numbers.end() ? kUnknownNumber : found->second);
  });
  const Index count = std::ssize(words) - 1;
  if (count < steps)
    fail("{} has only {}, but steps is {}", file.string(), counted(count, "word"), steps);
  LOG(INFO) << fmt::format("{} has {} words, of which {} are {} in {} vocabulary of {}",
                           file.string(), count, std::ranges::count(words, kUnknownNumber),
                           kUnknown, trained == nullptr ? "a" : "the training net's", known.size());
  if (param.has_vocabulary_output()) {
    job.once([&] {
      write_word_list(param.vocabulary_output(), known);
      return "";
    });
  }
  return std::make_shared<Text>(file, std::move(words), steps, std::move(known));
}

const RegisterSource kTextData({.name = "TextData",
                                .type = {"text_data_param", caffe::SourceType::Content::text},
                                .tops = {1, 3},
                                .open = open_text});

}  // namespace
}  // namespace learner::data
