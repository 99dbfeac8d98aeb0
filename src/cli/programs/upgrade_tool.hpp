#pragma once

// What Caffe's three upgrade tools share. Each is one source file, so its flag is defined here.

#include <gflags/gflags.h>
#include <glog/logging.h>

#include "base/outputs.hpp"
#include "caffe/format/dialect.hpp"
#include "caffe/format/prototxt.hpp"
#include "cli/command_line.hpp"

DEFINE_bool(overwrite, false, "replace an output that exists");

// `upgrade` gives the bytes to write for a file. `kind` is as in Caffe's last line.
inline int run_upgrade(int argc, char** argv, const learner::cli::Usage& usage, const char* kind,
                       std::string (*upgrade)(const learner::Path&)) {
  return learner::cli::run_tool(argc, argv, usage, 2, 2, [&](const auto& words) {
    const std::string bytes = upgrade(words[0]);
    const learner::Existing existing = learner::existing_unless(FLAGS_overwrite);
    learner::prepare_output(words[1], existing);
    learner::write_output(words[1], bytes, existing);
    LOG(INFO) << "Wrote upgraded " << kind << " proto to " << words[1];
  });
}
