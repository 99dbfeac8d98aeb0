#pragma once

// Private to this folder.

#include <hdf5.h>

#include <string>

#include "base/owned.hpp"
#include "base/text.hpp"

namespace learner::caffe::hdf5 {

class Id : Immovable {
 public:
  // The library prints its errors unless that is turned off, separately on each thread.
  template <class... Parameters, class... Arguments>
  explicit Id(hid_t (*open)(Parameters...), Arguments... arguments) {
    H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
    id_ = open(arguments...);
  }
  ~Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

// The innermost cause of the last call's failure.
inline std::string last_error() {
  std::string text = "unknown error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* kept) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(kept) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &text);
  return printable(text);
}

}  // namespace learner::caffe::hdf5
