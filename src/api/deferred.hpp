#pragma once

#include "api/context.hpp"
#include "caffe/layers/live_blob.hpp"

namespace learner::api {

// Repeats a pass, and returns the values of the arrays with those numbers.
using FetchArrays = std::function<std::vector<caffe::Blob>(const std::vector<std::size_t>&)>;

// Defers the values of arrays that one repeated pass can give. It is repeated as seldom as it can
// be: the first look also fetches the arrays that were wanted before, and the third fetches all.
void defer_together(Context::Implementation& context,
                    const std::vector<std::shared_ptr<caffe::LiveArray>>& arrays,
                    FetchArrays fetch);

}  // namespace learner::api
