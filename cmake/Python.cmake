# Sets LEARNER_WITH_PYTHON, and says where the module `caffe` is installed.

# Debian's interpreter is the one that sees Debian's Python packages.
set(Python_EXECUTABLE /usr/bin/python3 CACHE FILEPATH "The Python that the module `caffe` is built for")
set(LEARNER_PYTHON_MODULES lib/python3/dist-packages CACHE STRING "Where that module is installed")
cmake_path(ABSOLUTE_PATH LEARNER_PYTHON_MODULES BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} NORMALIZE
  OUTPUT_VARIABLE modules)
file(RELATIVE_PATH LEARNER_PYTHON_MODULES_FROM_PROGRAMS ${CMAKE_INSTALL_FULL_BINDIR} ${modules})

set(LEARNER_WITH_PYTHON OFF)
if(NOT LEARNER_PYTHON)
  return()
endif()
find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  set(PYBIND11_NOPYTHON ON)
  find_package(pybind11 2.10 CONFIG QUIET)
endif()
if(pybind11_FOUND)
  set(LEARNER_WITH_PYTHON ON)
elseif(LEARNER_PYTHON STREQUAL AUTO)
  message(STATUS "Building without the Python module, for which pybind11 or Python's headers are missing")
else()
  message(FATAL_ERROR "The Python module needs pybind11 2.10 and the headers of Python 3.10, or later ones")
endif()
