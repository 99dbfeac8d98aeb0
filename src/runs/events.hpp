#pragma once

// TensorBoard's event files.

#include <string>

#include "runs/records.hpp"

namespace learner::runs {

constexpr std::string_view kEventsPrefix = "events.out.tfevents.";

// It sorts after those of earlier times.
std::string events_file_name(double time);

// What a file starts with. It has a TensorBoard that is open forget the folder's earlier files.
std::string events_head(double time);

std::string to_event(const Metrics& metrics);

}  // namespace learner::runs
