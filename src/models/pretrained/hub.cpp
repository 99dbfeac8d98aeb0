#include "models/pretrained/hub.hpp"

#include <curl/curl.h>
#include <fmt/ranges.h>
#include <glog/logging.h>
#include <openssl/evp.h>

#include <array>
#include <map>
#include <regex>

#include "base/error.hpp"
#include "base/outputs.hpp"
#include "base/process.hpp"
#include "base/terminal.hpp"
#include "base/text.hpp"

namespace learner::models {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool is_on(std::initializer_list<const char*> names) {
  const std::string value = to_lower(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

Path path_variable(std::initializer_list<const char*> names, const Path& otherwise) {
  const std::string path = variable(names, otherwise);
  return path.starts_with("~/") ? variable({"HOME"}) + path.substr(1) : path;
}

Path hub_home() {
  return path_variable({"HF_HOME"}, path_variable({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
}

std::string hub_token() {
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  const Path file = path_variable({"HF_TOKEN_PATH"}, hub_home() / "token");
  if (std::error_code error; token.empty() && fs::exists(file, error)) token = read_file(file);
  return printable(trim(token));
}

bool is_hash(const std::string& text, std::size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

constexpr std::size_t kSha1Digits = 40, kSha256Digits = 64;

// The connection failed, so the hub has said nothing about the file.
class Unreachable : public Error {
 public:
  using Error::Error;
};

// One request for a file of a repository, whose cache is `folder`.
class Transfer : Immovable {
 public:
  Transfer(Path folder, std::string file) : folder_(std::move(folder)), file_(std::move(file)) {}

  // Returns the status of the last response. With 200, the file is then in the cache.
  long run(const std::string& url) {
    std::array<char, CURL_ERROR_SIZE> complaint{};
    configure(url, complaint.data());
    const CURLcode code = curl_easy_perform(curl_.get());
    meter_.reset();
    if (failure_) std::rethrow_exception(failure_);
    if (status() >= kFirstRefusal) return status();
    const char* cause = complaint[0] != '\0' ? complaint.data() : curl_easy_strerror(code);
    if (code != CURLE_OK && output_)
      fail(
          "the download of {} was cut after {} ({}); nothing of it was kept, so run the command "
          "again",
          file_, format_bytes(received_), cause);
    if (code != CURLE_OK && !is_cached_) throw Unreachable(cause);
    if (status() == kFound) finish();
    return status();
  }

  // A server that names no commit gets one that cannot be a real one.
  std::string commit() const {
    return is_hash(commit_, kSha1Digits) ? commit_ : std::string(kSha1Digits, '0');
  }
  Path place() const { return folder_ / "snapshots" / commit() / file_; }

  static constexpr long kFound = 200, kFirstRefusal = 400;

 private:
  void configure(const std::string& url, char* complaint) {
    const auto set = [&](CURLoption option, auto value) {
      curl_easy_setopt(curl_.get(), option, value);
    };
    constexpr double kMostSeconds = 3600;
    const auto seconds = static_cast<long>(std::clamp(
        parse_number(variable({"HF_HUB_DOWNLOAD_TIMEOUT"})).value_or(10), 1.0, kMostSeconds));
    set(CURLOPT_URL, url.c_str());
    set(CURLOPT_ERRORBUFFER, complaint);
    set(CURLOPT_USERAGENT, "learner");
    set(CURLOPT_CONNECTTIMEOUT, seconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, seconds);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    // libcurl leaves this header out after a redirect to another host, port or scheme.
    if (const std::string token = hub_token(); !token.empty())
      headers_.reset(curl_slist_append(nullptr, ("Authorization: Bearer " + token).c_str()));
    set(CURLOPT_HTTPHEADER, headers_.get());
    const std::string authorities =
        variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
    if (!authorities.empty()) set(CURLOPT_CAINFO, authorities.c_str());
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_HEADERFUNCTION, &pass_to<&Transfer::take_header>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_WRITEFUNCTION, &pass_to<&Transfer::take_content>);
  }

  // No exception may pass through libcurl. A result of 0 ends the transfer.
  template <bool (Transfer::*kTake)(std::string_view)>
  static std::size_t pass_to(char* bytes, std::size_t /*one*/, std::size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      return (transfer.*kTake)({bytes, count}) ? count : 0;
    } catch (...) {
      transfer.failure_ = std::current_exception();
      return 0;
    }
  }

  long status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  // Only the hub's own responses describe the file. The store that it redirects to has other tags.
  bool take_header(std::string_view line) {
    if (const std::size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string_view value = trim(line.substr(colon + 1));
      take(value, "W/");
      response_[to_lower(line.substr(0, colon))] = unquoted(value);
    }
    if (!trim(line).empty()) return true;
    if (commit_.empty()) commit_ = response_["x-repo-commit"];
    if (hash_.empty()) hash_ = response_["x-linked-etag"];
    if (hash_.empty() && status() == kFound && response_.contains("etag") &&
        (commit_.empty() || commit_ == response_["x-repo-commit"]))
      hash_ = response_["etag"];
    size_ = parse_integer(response_["content-length"]).value_or(0);
    response_.clear();
    return true;
  }

  // A large file is named by its SHA-256, and a small one by its name in Git.
  bool has_hash() const { return is_hash(hash_, kSha256Digits) || is_hash(hash_, kSha1Digits); }
  Path stored() const { return has_hash() ? folder_ / "blobs" / hash_ : place(); }

  void open() {
    is_cached_ = has_hash() && fs::exists(stored());
    if (is_cached_) return;
    prepare_folder_of(stored());
    output_.emplace(stored(), Existing::renewed);
    EVP_DigestInit_ex(digest_.get(), hash_.size() == kSha1Digits ? EVP_sha1() : EVP_sha256(),
                      nullptr);
    const std::string git_header = fmt::format("blob {}", size_) + '\0';
    if (hash_.size() == kSha1Digits)
      EVP_DigestUpdate(digest_.get(), git_header.data(), git_header.size());
    if (size_ < kMegabyte) return;
    LOG(INFO) << fmt::format("Downloading {} ({})", file_, format_bytes(size_));
    if (!is_on({"HF_HUB_DISABLE_PROGRESS_BARS"}))
      meter_.emplace("Downloaded", size_ / kMegabyte, "MiB");
  }

  bool take_content(std::string_view bytes) {
    check_interrupt();
    if (status() != kFound) return false;
    if (!output_) open();
    if (is_cached_) return false;
    received_ += std::ssize(bytes);
    if (std::max(size_, received_) > kMostBytes)
      fail("{} is larger than {}", file_, format_bytes(kMostBytes));
    output_->write(bytes);
    EVP_DigestUpdate(digest_.get(), bytes.data(), bytes.size());
    if (meter_) meter_->reach(received_ / kMegabyte);
    return true;
  }

  void finish() {
    if (!output_ && !is_cached_) open();
    if (output_) {
      std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
      unsigned length = 0;
      EVP_DigestFinal_ex(digest_.get(), digest.data(), &length);
      const bool is_known = is_hash(hash_, kSha256Digits) || (has_hash() && size_ == received_);
      if (is_known &&
          hash_ != fmt::format("{:02x}", fmt::join(std::span(digest).first(length), "")))
        fail(
            "the download of {} does not match its checksum; nothing of it was kept, so run the "
            "command again",
            file_);
      output_->commit();
    }
    if (!has_hash() || fs::exists(place())) return;
    prepare_folder_of(place());
    fs::remove(place());
    std::error_code error;
    fs::create_symlink(stored().lexically_relative(place().parent_path()), place(), error);
    if (!fs::exists(place()))
      fail("cannot make the link {}: {}", place().string(), error.message());
  }

  static constexpr Index kMegabyte = 1 << 20;
  // Twice the limit of a .caffemodel, for weights in double precision.
  static constexpr Index kMostBytes = Index{4} << 30;

  const Path folder_;
  const std::string file_;
  Owned<curl_slist*, curl_slist_free_all> headers_;
  const Owned<CURL*, curl_easy_cleanup> curl_{curl_easy_init()};
  const Owned<EVP_MD_CTX*, EVP_MD_CTX_free> digest_{EVP_MD_CTX_new()};
  std::map<std::string, std::string> response_;  // The headers of the one that is arriving.
  std::string commit_, hash_;
  Index size_ = 0, received_ = 0;
  bool is_cached_ = false;
  std::optional<OutputFile> output_;
  std::optional<ProgressMeter> meter_;
  std::exception_ptr failure_;
};

}  // namespace

std::optional<HubRepository> HubRepository::named(const std::string& text) {
  constexpr std::size_t kLongest = 300;
  static const std::regex form(R"((\w[\w.-]*/\w[\w.-]*)(@(\w[\w.-]*))?)");
  std::smatch parts;
  if (text.size() > kLongest || !std::regex_match(text, parts, form)) return std::nullopt;
  return HubRepository(parts[1], parts[3].matched ? parts[3].str() : "main");
}

HubRepository::HubRepository(std::string name, std::string revision)
    : name_(std::move(name)),
      revision_(std::move(revision)),
      folder_(path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, hub_home() / "hub") /
              fmt::format("models--{}", fmt::join(split(name_, '/'), "--"))),
      why_offline_(is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}) ? "HF_HUB_OFFLINE is set"
                                                                     : "") {}

std::optional<Path> HubRepository::cached(const std::string& file) const {
  const Path reference = folder_ / "refs" / revision_;
  const std::string commit =
      fs::exists(reference) ? std::string(trim(read_file(reference))) : revision_;
  const Path path = folder_ / "snapshots" / commit / file;
  return is_hash(commit, kSha1Digits) && fs::exists(path) ? std::optional(path) : std::nullopt;
}

std::optional<Path> HubRepository::download(const std::string& file) const {
  constexpr long kNeedsToken = 401, kForbidden = 403, kMissing = 404;
  std::string endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  Transfer transfer(folder_, file);
  const long status =
      transfer.run(fmt::format("{}/{}/resolve/{}/{}", endpoint, name_, revision_, file));
  // A mirror may keep back all but the files that it knows.
  if (status == kMissing || (status == kForbidden && !file.ends_with(".safetensors")))
    return std::nullopt;
  if (status == kNeedsToken || status == kForbidden) {
    fail(
        "Hugging Face refuses {} (status {}). Check the name. For a private or gated model, ask "
        "for "
        "access on its page, and set HF_TOKEN",
        name_, status);
  }
  if (status != Transfer::kFound) fail<Unreachable>("it answered with status {}", status);
  const Path reference = folder_ / "refs" / revision_;
  if (revision_ != transfer.commit() && cached(file) != transfer.place()) {
    prepare_folder_of(reference);
    write_output(reference, transfer.commit(), Existing::renewed);
  }
  return transfer.place();
}

std::optional<Path> HubRepository::fetch(const std::string& file) {
  try {
    if (why_offline_.empty()) return download(file);
  } catch (const Unreachable& error) {
    why_offline_ = fmt::format("Hugging Face cannot be reached ({})", error.what());
    LOG_IF(WARNING, cached(file)) << why_offline_ << ", so the copy in the cache is used";
  }
  if (const std::optional<Path> path = cached(file); path || !file.ends_with(".safetensors"))
    return path;
  fail(
      "{}, and {} is not in the cache at {}. Download its {} and config.json on a machine that is "
      "online, and give their folder with --pretrained; or give --pretrained none to start from "
      "random weights",
      why_offline_, name_, folder_.parent_path().string(), file);
}

}  // namespace learner::models
