#include "distributed/launch/mpirun.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <regex>

#include "base/error.hpp"
#include "base/outputs.hpp"
#include "base/text.hpp"

namespace learner::distributed::launch {
namespace {

constexpr double kSecondsForVersion = 30;

// The variables that a site has mpirun send.
const std::string kSiteList = "mca_base_env_list";

// These describe this host or this login. Open MPI passes on its own variables itself.
constexpr std::array kUnsentNames{"_",       "DISPLAY", "HOME", "HOST",     "HOSTNAME",
                                  "LOGNAME", "OLDPWD",  "PWD",  "SHELL",    "SHLVL",
                                  "TERM",    "TMPDIR",  "USER", "LS_COLORS"};
constexpr std::array kUnsentPrefixes{"DBUS_", "OMPI_", "PMIX_", "PRTE_", "SLURM", "SSH_", "XDG_"};

std::vector<std::string> variables_to_send() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string name(text.substr(0, text.find('=')));
    const auto is_of_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    const auto starts_name = [&](const char* prefix) { return name.starts_with(prefix); };
    if (!name.empty() && std::ranges::all_of(name, is_of_word) &&
        std::ranges::count(kUnsentNames, name) == 0 &&
        std::ranges::none_of(kUnsentPrefixes, starts_name)) {
      names.push_back(name);
    }
  }
  // Slurm gives each node its own GPUs.
  if (std::getenv("SLURM_JOB_ID") != nullptr) std::erase(names, "CUDA_VISIBLE_DEVICES");
  std::ranges::sort(names);
  return names;
}

// Open MPI 4 refuses a rank file beside any other value of these, or reads it otherwise.
const std::map<std::string, std::string> kPlacementDefaults{
    {"hwloc_base_use_hwthreads_as_cpus", "false"},
    {"rmaps", ""},
    {"rmaps_base_bycore", "false"},
    {"rmaps_base_bynode", "false"},
    {"rmaps_base_byslot", "false"},
    {"rmaps_base_cpus_per_proc", "0"},
    {"rmaps_base_mapping_policy", ""},
    {"rmaps_base_n_pernode", "0"},
    {"rmaps_base_n_persocket", "0"},
    {"rmaps_base_no_oversubscribe", "false"},
    {"rmaps_base_pattern", ""},
    {"rmaps_base_pernode", "false"},
    {"rmaps_ppr_n_pernode", "0"},
    {"rmaps_ppr_n_persocket", "0"},
    {"rmaps_ppr_pattern", ""},
    {"rmaps_ppr_pernode", "false"},
    {"rmaps_rank_file_physical", "false"}};

// With the values that the site's files, the user's and the environment give them.
std::map<std::string, std::string> read_parameters(const Path& ompi_info) {
  const Captured listed = run_captured(
      {ompi_info, "--parsable", "--level", "9", "--param", "all", "all"}, kSecondsForVersion);
  const std::regex setting(R"re(mca:\w+:\w+:param:(\w+):value:)re");
  std::map<std::string, std::string> parameters;
  for (const std::string& line : split(listed.output, '\n')) {
    std::smatch head;
    if (!std::regex_search(line, head, setting, std::regex_constants::match_continuous)) continue;
    const std::string value = head.suffix();
    const bool is_quoted = value.size() > 1 && value.find(':') != std::string::npos;
    parameters[head[1]] = is_quoted ? value.substr(1, value.size() - 2) : value;
  }
  return parameters;
}

// Open MPI 5 cuts the value of --map-by at each of these.
bool fits_in_option(const Path& path) {
  return path.string().find_first_of(":,=-") == std::string::npos;
}

}  // namespace

WrittenRankFile::WrittenRankFile(const RankFile& ranks, const Path& original)
    : path_(original), ranks_(ranks) {
  const std::string text = to_text(ranks);
  std::error_code error;
  if (std::filesystem::is_regular_file(original, error) && fits_in_option(original) &&
      read_file(original) == text) {
    return;
  }
  const Path folder = std::filesystem::temp_directory_path(error);
  std::string name = (error || !fits_in_option(folder) ? "/tmp" : folder) / "learner_XXXXXX.rf";
  const int descriptor = mkstemps(name.data(), 3);
  if (descriptor < 0) fail("cannot make the rank file {}: {}", name, system_error_text());
  close(descriptor);
  try {
    write_output(name, text);
  } catch (const Error&) {
    unlink(name.c_str());
    throw;
  }
  path_ = name;
  is_temporary_ = true;
}

WrittenRankFile::~WrittenRankFile() {
  if (is_temporary_) unlink(path_.c_str());
}

Mpirun::Mpirun() {
  const std::optional<Path> path = find_on_path("mpirun");
  if (!path) fail("mpirun is not on the PATH; install Open MPI (Debian's openmpi-bin)");
  // Given its whole path, mpirun looks for Open MPI in the same place on the other hosts.
  program_ = path->parent_path() == "/usr/bin" ? "mpirun" : std::filesystem::absolute(*path);
  const std::string answer = run_captured({program_, "--version"}, kSecondsForVersion).output;
  for (const std::string_view mark : {"(Open MPI) ", "(OpenRTE) "}) {
    const std::size_t at = answer.find(mark);
    if (at == std::string::npos) continue;
    const std::size_t start = at + mark.size();
    version_ = static_cast<int>(
        parse_integer(answer.substr(start, answer.find('.', start) - start)).value_or(0));
  }
  if (version_ == 0) {
    fail("{} is not from Open MPI; its version is \"{}\"", path->string(),
         trim(answer.substr(0, answer.find('\n'))));
  }
  if (version_ < 5) parameters_ = read_parameters(path->parent_path() / "ompi_info");
}

CommandWords Mpirun::command(const WrittenRankFile& file, const CommandWords& program) const {
  CommandWords words{program_};
  const auto add = [&](const CommandWords& more) {
    words.insert(words.end(), more.begin(), more.end());
  };
  if (geteuid() == 0) add({"--allow-run-as-root"});
  add({"-n", std::to_string(file.ranks().size())});
  if (version_ < 5) {
    // A scheduler may have granted one task where the job has several ranks.
    add({"-rf", file.path(), "--oversubscribe"});
    for (const auto& [name, usual] : kPlacementDefaults) {
      if (parameters_.contains(name) && parameters_.at(name) != usual) add({"--mca", name, usual});
    }
  } else {
    // It does not take its hosts from the rank file.
    std::vector<std::string> hosts;
    for (const Host& host : hosts_of(file.ranks()))
      hosts.push_back(fmt::format("{}:{}", host.name, *host.slots));
    add({"--host", fmt::format("{}", fmt::join(hosts, ","))});
    // Without these two, it refuses ranks that share cores, or does not bind them.
    add({"--map-by", fmt::format("rankfile:file={}:oversubscribe", file.path().string()),
         "--bind-to", "core:overload-allowed"});
  }
  const std::vector<std::string> variables = variables_to_send();
  if (const auto list = parameters_.find(kSiteList);
      list != parameters_.end() && !list->second.empty()) {
    // Open MPI 4 refuses -x beside it. Its own entries come last, and so win.
    const std::string& delimiter = parameters_.at(kSiteList + "_delimiter");
    add({"--mca", kSiteList,
         fmt::format("{}{}{}", fmt::join(variables, delimiter), delimiter, list->second)});
  } else {
    for (const std::string& name : variables) add({"-x", name});
  }
  add(program);
  return words;
}

}  // namespace learner::distributed::launch
