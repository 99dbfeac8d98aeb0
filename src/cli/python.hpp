#pragma once

namespace learner::cli {

// From now on, the first Python layer of a net loads an interpreter and the module `caffe` into
// this process. A program that meets none needs no Python.
void allow_python_layers();

}  // namespace learner::cli
