#pragma once

#include "comm/world.hpp"

namespace learner::cli {

// Each runs on every rank, reads the flags, and throws if it fails.
void train_command(World& world);
void test_command(World& world);
void time_command(World& world);
void plan_command(World& world);
void device_query_command(World& world);
void selftest_command(World& world);

// The whole `main` of `learner`.
int run_learner(int argc, char** argv);

}  // namespace learner::cli
