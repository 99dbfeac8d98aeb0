#include "data/text_source.hpp"

#include <glog/logging.h>

#include <algorithm>
#include <unordered_map>

#include "base/checksum.hpp"
#include "base/liveness.hpp"
#include "base/text.hpp"
#include "base/unicode.hpp"

namespace learner {
namespace {

using Param = caffe::TextDataParameter;

constexpr std::size_t kMaxTextBytes = std::size_t{1} << 30;
constexpr Index kMostWords = Index{1} << 24;  // They travel as floats.
constexpr Index kMostSteps = 1 << 16;
constexpr const char* kEndOfLine = "<eos>";
constexpr const char* kUnknown = "<unk>";
constexpr int kEndOfLineNumber = 0;
constexpr int kUnknownNumber = 1;

// Any run of white space is one blank among characters.
std::vector<std::string> words_of(std::string_view line, Param::Tokens tokens) {
  std::vector<std::string> words;
  Character::Kind last = Character::Kind::space;
  const std::string text = composed(line);
  for (const Character& next : characters_of(text)) {
    const Character::Kind before = std::exchange(last, next.kind);
    if (next.kind == Character::Kind::space) continue;
    const bool follows_space = before == Character::Kind::space;
    if (tokens == Param::CHARACTERS && follows_space && !words.empty()) words.emplace_back(" ");
    const bool joins =
        tokens == Param::SPACED ||
        (tokens == Param::WORDS && before == Character::Kind::word && next.kind == before);
    if (follows_space || !joins) words.emplace_back();
    words.back() += tokens == Param::WORDS ? next.lower_case : next.text;
  }
  return words;
}

template <class Visit>
void for_words(const LayerSpec& layer, const Path& file, const Visit& visit) {
  const std::string text = layer.origin.files().read_text(file, kMaxTextBytes);
  if (text.find('\0') != std::string::npos) fail("{} is not plain text", file.string());
  for (std::string_view rest = text; !rest.empty();) {
    const std::size_t end = std::min(rest.find_first_of("\r\n"), rest.size());
    const std::vector<std::string> words =
        words_of(rest.substr(0, end), layer.param.text_data_param().tokens());
    rest.remove_prefix(std::min(end + 1, rest.size()));
    for (const std::string& word : words) visit(word);
    if (!words.empty()) visit(kEndOfLine);
    note_progress();
  }
}

// Of equally frequent words, the first in the order of their bytes comes first.
std::vector<std::string> read_vocabulary(const LayerSpec& layer, const Path& file, Index size) {
  std::unordered_map<std::string, Index> counts;
  for_words(layer, file, [&](const std::string& word) { ++counts[word]; });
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
  Text(Path file, std::vector<int> words, Index steps)
      : file_(std::move(file)), words_(std::move(words)), steps_(steps) {}

  Index size() const override { return (std::ssize(words_) - 1) / steps_; }

  RecordFormat format() const override { return {std::nullopt, {{steps_}, {steps_}, {steps_}}}; }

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
};

}  // namespace

std::shared_ptr<const Source> open_text(const LayerSpec& layer) {
  const Param& param = layer.param.text_data_param();
  const JobFiles& job = layer.origin.files();
  const auto steps = within<Index>("text_data_param.steps", param.steps(), 1, kMostSteps);
  if (param.vocabulary().empty())
    fail("it needs a vocabulary: the training text, so that all nets number the words alike");
  const Path file = job.find(param.source(), layer.origin.file(), "the text");
  const Path counted_file = job.find(param.vocabulary(), layer.origin.file(), "the vocabulary");
  const std::vector<std::string> known = read_vocabulary(
      layer, counted_file,
      within<Index>("text_data_param.vocabulary_size", param.vocabulary_size(), 3, kMostWords));
  std::unordered_map<std::string, int> numbers;
  for (int i = 0; i < std::ssize(known); ++i) numbers[known[i]] = i;

  std::vector<int> words{kEndOfLineNumber};  // So that the first word is predicted too.
  for_words(layer, file, [&](const std::string& word) {
    const auto found = numbers.find(word);
    words.push_back(found == numbers.end() ? kUnknownNumber : found->second);
  });
  const Index count = std::ssize(words) - 1;
  if (count < steps)
    fail("{} has {}, and steps is {}", file.string(), counted(count, "word"), steps);
  LOG(INFO) << fmt::format("{} has {} words, of which {} are {} in a vocabulary of {}",
                           file.string(), count, std::ranges::count(words, kUnknownNumber),
                           kUnknown, known.size());
  if (param.has_vocabulary_output()) {
    job.once([&] {
      const Path output = local_output_path(param.vocabulary_output());
      prepare_output(output, true, {file, counted_file, layer.origin.file()});
      write_file_durably(output, fmt::format("{}\n", fmt::join(known, "\n")));
      return "";
    });
  }
  return std::make_shared<Text>(file, std::move(words), steps);
}

}  // namespace learner
