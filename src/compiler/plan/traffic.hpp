#pragma once

#include "compiler/passes/target.hpp"
#include "compiler/plan/program.hpp"

namespace learner::compiler {

// Bytes that are sent along each dimension of a topology: within a host by one rank, and along the
// others by one whole host.
struct Traffic {
  double between_hosts() const;

  std::vector<double> bytes;
  int rounds = 0;  // The number of consecutive rounds of messages.
};

// The traffic of one step of a plan. A library's collective counts as a ring that enters each host
// and each rack once, and its bytes are the mean over the hosts.
Traffic traffic_of(const Step& step, const DataParallelConfig& parallel);

// The traffic of a whole training step.
Traffic traffic_of(const Program& program);

struct LinkSpeeds {
  // The bandwidth along each dimension, as Traffic counts it. The last entry also applies to the
  // dimensions beyond it.
  std::vector<double> bytes_per_second;
  double latency_seconds = 0;
};

struct ScalingEstimate {
  double step_seconds;
  double exchange_seconds;  // How long the links are busy, whether or not compute hides it.
  double efficiency;        // A single rank's step time divided by this job's.
};

// How long a step keeps its stream busy on a typical device.
double typical_seconds(const Plan& plan, const Step& step, const Target::Speeds& speeds);
// The time for all passes of a program, including waits, on a typical device and an ideal network.
double typical_seconds(const Program& program, const Target::Speeds& speeds);

// Simulates `spread_out`, stream by stream. `alone` is the same net for one rank, whose measured
// `step_seconds` are divided among its ops according to their arithmetic and their memory traffic.
ScalingEstimate estimate_scaling(const Program& spread_out, const Program& alone,
                                 double step_seconds, const LinkSpeeds& links,
                                 const Target::Speeds& speeds);

}  // namespace learner::compiler
