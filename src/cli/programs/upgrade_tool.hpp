#pragma once

// What Caffe's three upgrade tools share. Each is one source file, so its flag is defined here.

#include <gflags/gflags.h>
#include <glog/logging.h>

#include "base/outputs.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/format/prototxt.hpp"
#include "cli/command_line.hpp"

DEFINE_bool(overwrite, false, "overwrite the output if it exists");

namespace learner::cli {

// `upgrade` gives the bytes to write for a file. `kind` is the text for Caffe's last log line.
inline int run_upgrade(int argc, char** argv, const Usage& usage, const char* kind,
                       std::string (*upgrade)(const Path&)) {
  return run_tool(argc, argv, usage, 2, 2, [&](const auto& words) {
    const std::string bytes = upgrade(words[0]);
    const Existing existing = existing_unless(FLAGS_overwrite);
    prepare_output(words[1], existing);
    write_output(words[1], bytes, existing);
    LOG(INFO) << "Wrote upgraded " << kind << " proto to " << words[1];
  });
}

}  // namespace learner::cli
