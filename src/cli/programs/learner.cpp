#include "cli/commands.hpp"

int main(int argc, char** argv) { return learner::cli::run_learner(argc, argv); }
