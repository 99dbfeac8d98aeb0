#pragma once

#include <optional>

#include "models/nets/net_draft.hpp"

namespace learner::models::importer {

struct ImportedNet {
  NetDraft net;
  std::vector<Name> outputs;
  // The first output, or the blob before it if it comes from a softmax.
  Name scores;
  Index batch;                     // The size that the shapes have.
  std::string why_fixed = {};      // Empty if the net works with any batch size.
  std::string preprocessing = {};  // As `learner export` describes it.
};

// Translates an ONNX model into layers. `sample` is the shape of the first input without its batch
// axis. Where it is empty or has a 0, the file's size holds. Images of any size get 224x224.
ImportedNet import_onnx(const Path& file, const Shape& sample = {});

}  // namespace learner::models::importer
