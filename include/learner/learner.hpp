#pragma once

// The whole public interface of liblearner. docs/library.md explains it.

#include "learner/context.hpp"
#include "learner/net.hpp"
#include "learner/solver.hpp"
