// The extension module caffe._native. The package's Python files give it Caffe's names.

#include <pybind11/stl.h>

#include "api/live_solver.hpp"
#include "base/concurrency.hpp"
#include "blob.hpp"
#include "distributed/comm/environment.hpp"
#include "python_layer.hpp"

namespace learner::python {
namespace {

using api::LiveNet;
using api::LiveSolver;
using ContextPointer = std::shared_ptr<Context::Implementation>;
using NetPointer = std::shared_ptr<LiveNet>;
using Turn = py::call_guard<InLibrary>;

// A context lasts as long as the process. Its destructor would wait for the other ranks, at a point
// of the interpreter's shutdown at which the exit status is not yet known.
std::vector<ContextPointer>& contexts() {
  static auto& all = *new std::vector<ContextPointer>;
  return all;
}

void define_process(py::module_& module) {
  module.attr("version") = LEARNER_VERSION;
  py::class_<ContextOptions>(module, "ContextOptions")
      .def(py::init())
      .def_readwrite("device", &ContextOptions::device)
      .def_readwrite("gpus", &ContextOptions::gpus)
      .def_readwrite("precision", &ContextOptions::precision)
      .def_readwrite("threads", &ContextOptions::threads)
      .def_readwrite("deterministic", &ContextOptions::deterministic)
      .def_readwrite("check_gpu", &ContextOptions::check_gpu)
      .def_readwrite("quiet", &ContextOptions::quiet)
      .def_readwrite("stall_timeout", &ContextOptions::stall_timeout);
  py::class_<Context::Implementation, ContextPointer>(module, "Context")
      .def(py::init([](const ContextOptions& options, bool is_alone) {
        const InLibrary turn;
        return contexts().emplace_back(
            std::make_shared<Context::Implementation>(options, is_alone));
      }))
      .def_property_readonly("is_gpu", [](const Context::Implementation& context) {
        return !context.opened.gpu_model.empty();
      });
  module.def("abandon_job", [](const std::string& message) {
    for (const ContextPointer& context : contexts()) context->world.abandon(message);
  });
  module.def("launched_place", [] {
    const distributed::LaunchedPlace place = distributed::launched_place();
    return std::tuple(place.rank, place.size, place.rank_on_host);
  });
  module.def("layer_types", caffe::layer_type_names);
  module.def("before_fork", backend::cpu::release_threads);
  module.def("after_fork", InLibrary::forget_turn);
  module.def("take_last_turn", InLibrary::take_last_turn);
  module.def("end_script", LiveSolver::end_script, Turn());
  module.def("serve_program", [] { PythonLayer::serves_program = true; });
}

// The array stays alive, and cannot be resized, for as long as the layer has it.
caffe::MemorySource::Array borrow_array(const py::buffer& array) {
  const std::shared_ptr<py::buffer_info> held(new py::buffer_info(array.request()),
                                              [](const py::buffer_info* info) {
                                                const py::gil_scoped_acquire interpreter;
                                                delete info;
                                              });
  if (held->format != "f" || PyBuffer_IsContiguous(held->view(), 'C') == 0)
    fail("set_input_arrays takes contiguous arrays of float32");
  return {held->shape, {held, static_cast<const float*>(held->ptr)}};
}

void set_input_arrays(const LiveNet& net, const py::buffer& images, const py::buffer& labels) {
  const auto arrays = std::pair(borrow_array(images), borrow_array(labels));
  const InLibrary turn;
  auto* source = dynamic_cast<caffe::MemorySource*>(net.host(0));
  if (source == nullptr) fail("set_input_arrays needs a net whose first layer is MemoryData");
  source->set_arrays(arrays.first, arrays.second);
}

py::list list_blobs(const NetPointer& net) {
  py::list blobs;
  for (std::size_t i = 0; i < net->table().blobs.size(); ++i) {
    const api::NetTable::Blob& listed = net->table().blobs[i];
    blobs.append(
        py::make_tuple(to_text(listed.name), Blob{net, net->blob(i), i}, listed.loss_weight));
  }
  return blobs;
}

py::list list_layers(const NetPointer& net) {
  const auto numbers = [](const std::vector<api::NetTable::Use>& uses) {
    std::vector<std::size_t> blobs;
    blobs.reserve(uses.size());
    for (const api::NetTable::Use& use : uses) blobs.push_back(use.blob);
    return blobs;
  };
  py::list layers;
  for (std::size_t i = 0; i < net->table().layers.size(); ++i) {
    const api::NetTable::Layer& layer = net->table().layers[i];
    std::vector<Blob> parameters;
    {
      const InLibrary turn;
      for (const auto& blob : net->parameters(i)) parameters.push_back({net, blob});
    }
    const auto* own = dynamic_cast<const PythonLayer*>(net->host(i));
    layers.append(py::make_tuple(to_text(layer.name), layer.type, numbers(layer.bottoms),
                                 numbers(layer.tops), parameters,
                                 own != nullptr ? own->instance() : py::none()));
  }
  return layers;
}

NetPointer open_net(const ContextPointer& context, const std::string& prototxt, bool is_training,
                    const std::vector<std::string>& weights, int level,
                    const std::vector<std::string>& stages, std::uint64_t seed) {
  const InLibrary turn;
  const NetOptions options{is_training ? NetOptions::Phase::train : NetOptions::Phase::test,
                           {weights.begin(), weights.end()},
                           level,
                           stages,
                           seed};
  return held_by_python(
      std::make_shared<LiveNet>(api::load_model(context, prototxt, options, false), 0));
}

void define_net(py::module_& module) {
  py::class_<LiveNet, NetPointer>(module, "Net")
      .def(py::init(&open_net))
      .def("blobs", list_blobs)
      .def("layers", list_layers)
      .def("inputs", [](const LiveNet& net) { return net.table().inputs; })
      .def("outputs", [](const LiveNet& net) { return net.table().outputs; })
      .def("reshape", &LiveNet::reshape, Turn())
      .def("forward", &LiveNet::forward, Turn())
      .def("backward", &LiveNet::backward, Turn())
      .def("clear_param_diffs", &LiveNet::clear_parameter_gradients, Turn())
      .def("share_with", &LiveNet::share_with, Turn())
      .def("set_input_arrays", set_input_arrays)
      .def(
          "load", [](LiveNet& net, const std::string& file) { net.load_weights(file); }, Turn())
      .def(
          "save",
          [](const LiveNet& net, const std::string& file, bool is_hdf5) {
            if (!net.model().context->world.is_root()) return;
            net.model().save_weights(
                file, is_hdf5 ? caffe::SolverParameter::HDF5 : caffe::SolverParameter::BINARYPROTO);
          },
          Turn());
}

// Runs Python's signal handlers. Waiting for the interpreter would slow short steps down.
void check_signals() {
  constexpr double kSecondsBetweenChecks = 0.05;
  static Stopwatch since_check;
  if (since_check.seconds() < kSecondsBetweenChecks) return;
  since_check.restart();
  if (InLibrary::is_ending()) fail("the script has ended");
  in_interpreter([] {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  });
}

// The Python solver keeps the function alive, so that a cycle through it can be collected.
std::function<void()> calling(py::handle function) {
  return [function] { in_interpreter(function); };
}

void define_solver(py::module_& module) {
  py::class_<LiveSolver, std::shared_ptr<LiveSolver>>(module, "Solver")
      .def(py::init([](const ContextPointer& context, const std::string& prototxt,
                       const std::string& overrides, std::optional<std::uint64_t> seed) {
        const InLibrary turn;
        return held_by_python(
            LiveSolver::create(context, prototxt, overrides, seed, check_signals));
      }))
      .def("nets",
           [](const LiveSolver& solver) {
             std::vector<NetPointer> nets;
             for (const NetPointer& net : solver.nets()) nets.push_back(held_by_python(net));
             return nets;
           })
      .def("parameter",
           [](const LiveSolver& solver) {
             return py::bytes(solver.solver().param().SerializeAsString());
           })
      .def("iteration", [](const LiveSolver& solver) { return solver.solver().iteration(); })
      .def(
          "rate",
          [](const LiveSolver& solver) {
            return solver.solver().schedule().at(solver.solver().iteration()).rate;
          },
          Turn())
      .def(
          "set_base_rate",
          [](const LiveSolver& solver, float rate) { solver.solver().set_base_rate(rate); }, Turn())
      .def("add_callback",
           [](LiveSolver& solver, py::handle on_start, py::handle on_gradients_ready) {
             const InLibrary turn;
             solver.add_callback({calling(on_start), calling(on_gradients_ready)});
           })
      .def("step", &LiveSolver::step, Turn())
      .def("solve", &LiveSolver::solve, Turn())
      .def("apply_update", &LiveSolver::apply_update, Turn())
      .def("snapshot", &LiveSolver::snapshot, Turn())
      .def(
          "restore", [](LiveSolver& solver, const std::string& file) { solver.restore(file); },
          Turn())
      .def("resume", &LiveSolver::resume, Turn())
      .def("close", &LiveSolver::close, Turn());
}

void define_error(py::module_& module) {
  static const py::handle type =
      py::exception<Error>(module, "Error", PyExc_RuntimeError).release();
  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 prescribes the signature.
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      PyErr_SetObject(type.ptr(), to_text(error.what()).ptr());
    } catch (const LiveSolver::Stopped&) {
      PyErr_SetNone(PyExc_SystemExit);
    }
  });
}

}  // namespace
}  // namespace learner::python

PYBIND11_MODULE(_native, module) {
  using namespace learner::python;  // NOLINT(google-build-using-namespace)
  define_error(module);
  define_blob(module);
  define_process(module);
  define_net(module);
  define_solver(module);
  learner::caffe::python_layer_maker() = [](const learner::caffe::LayerSpec& spec) {
    return std::make_shared<PythonLayer>(spec);
  };
}
