#include "cli/python.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "base/text.hpp"
#include "caffe/layers/host_layer.hpp"
#include "cli/installation.hpp"
#include "distributed/launch/mpirun.hpp"

namespace learner::cli {
namespace {

constexpr const char* kPrintLibrary = R"(
import sysconfig
print("{LIBDIR}/libpython{LDVERSION}.so.1.0".format(**sysconfig.get_config_vars()))
)";

// The module that belongs to this program comes before any other of its name.
constexpr const char* kImportModule = R"(
import importlib.util, os, sys
spec = importlib.util.spec_from_file_location("caffe", os.fsdecode(bytes.fromhex("{:02x}")))
sys.modules["caffe"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["caffe"])
sys.modules["caffe"].layer.serve_program()
)";

// Finalising would wait for a layer's threads, which need not end.
constexpr const char* kRunExitHandlers = "import atexit; atexit._run_exitfuncs()";

std::string chosen_interpreter() {
  if (const char* given = std::getenv("LEARNER_PYTHON")) return given;
  if (const char* active = std::getenv("VIRTUAL_ENV")) return Path(active) / "bin/python";
  return LEARNER_BUILT_FOR_PYTHON;
}

// The C interface of Python, which the program is not linked to.
class Interpreter {
 public:
  explicit Interpreter(const std::string& program) {
    constexpr double kSecondsToAnswer = 60;
    const distributed::launch::Captured answer =
        distributed::launch::run_captured({program, "-I", "-c", kPrintLibrary}, kSecondsToAnswer);
    const std::string library(trim(answer.output));
    if (!answer.has_succeeded)
      fail("it needs Python, but {} does not run; name another in LEARNER_PYTHON", program);
    // Extension modules look for Python's functions among the process's own.
    library_ = dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (library_ == nullptr) {
      fail(
          "it needs the shared library of {} ({}); install that, name another Python in "
          "LEARNER_PYTHON, or use the net from a Python script",
          program, dlerror());
    }
    call<void>("Py_SetProgramName",
               call<wchar_t*>("Py_DecodeLocale", program.c_str(), static_cast<size_t*>(nullptr)));
    call<void>("Py_InitializeEx", 0);  // The signals are the program's.
    call<void*>("PyEval_SaveThread");
  }

  // If it fails, Python has printed why.
  bool run(const std::string& code) const {
    const int state = call<int>("PyGILState_Ensure");
    const int status = call<int>("PyRun_SimpleString", code.c_str());
    call<void>("PyGILState_Release", state);
    return status == 0;
  }

 private:
  template <class Result, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    void* function = dlsym(library_, name);
    if (function == nullptr) fail("its Python has no function {}", name);
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  void* library_;
};

void load_python() {
  const std::string module = beside_program(LEARNER_PYTHON_MODULES) / "caffe/__init__.py";
  if (std::error_code error; !std::filesystem::exists(module, error))
    fail("it needs the Python module `caffe`, and this learner was built without it");
  const std::string program = chosen_interpreter();
  static const Interpreter interpreter(program);
  const std::vector<unsigned char> bytes(module.begin(), module.end());
  if (!interpreter.run(fmt::format(kImportModule, fmt::join(bytes, "")))) {
    fail(
        "{} cannot import the module `caffe`. It must have the version that learner was built for, "
        "with NumPy and Protobuf; name another in LEARNER_PYTHON",
        program);
  }
  std::atexit([] { interpreter.run(kRunExitHandlers); });
}

}  // namespace

void allow_python_layers() {
  caffe::python_layer_maker() = [](const caffe::LayerSpec& spec) {
    load_python();  // The module replaces this function.
    return caffe::python_layer_maker()(spec);
  };
}

}  // namespace learner::cli
