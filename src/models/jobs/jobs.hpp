#pragma once

#include <optional>

#include "models/jobs/classifier.hpp"
#include "models/jobs/photos.hpp"

namespace learner::models {

struct NewJob {
  ClassifierRequest model;
  Photos::Options photos;  // Without a root, the job trains on stand-in data.
  std::optional<double> epochs = {};
  std::string freeze_until = {};
};

// `learner new`.
void write_new_job(NewJob request, JobFolder& folder);

// `learner import`. `sample` is as for import_onnx.
void write_imported_job(const Path& file, const Shape& sample, JobFolder& folder);

// Makes the net train on random values, until the user gives it data.
void use_stand_in_data(NetDraft& net, const Name& scores, Index batch, JobFolder::Texts& texts);

}  // namespace learner::models
