// Caffe's name and arguments for `learner extract`. It runs the `learner` in the same folder.

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/files.hpp"
#include "cli/command_line.hpp"

namespace learner::cli {
namespace {

void run_learner(const std::vector<std::string>& words) {
  const Path program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("learner");
  const bool has_gpu = words.size() > 6 && words[6] == "GPU";
  if (words.size() > 6 && !has_gpu && words[6] != "CPU")
    fail<UsageError>("the device is \"{}\"; it must be CPU or GPU", words[6]);
  std::vector<std::string> command{
      program,
      "extract",
      "--weights=" + words[0],
      "--model=" + words[1],
      "--blob=" + words[2],
      "--output=" + words[3],
      "--iterations=" + words[4],
      "--backend=" + words[5],
      has_gpu ? "--gpu=" + (words.size() > 7 ? words[7] : "0") : "--device=cpu"};
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execv(program.c_str(), arguments.data());
  fail_on_file("run", program);
}

int run(int argc, char** argv) {
  const Usage usage{
      "extract_features WEIGHTS NET BLOB[,BLOB] DB[,DB] BATCHES lmdb|leveldb [CPU|GPU [N]]",
      "Writes each blob's values for BATCHES batches to a database, as `learner extract` does.",
      {},
      "extract_features net.caffemodel net.prototxt fc7 features 10 lmdb"};
  return run_tool(argc, argv, usage, 6, 8, run_learner);
}

}  // namespace
}  // namespace learner::cli

int main(int argc, char** argv) { return learner::cli::run(argc, argv); }
