cmake_minimum_required(VERSION 3.25)
project(learner VERSION 0.1.0 LANGUAGES CXX)

set(LEARNER_CUDA AUTO CACHE STRING "Build the CUDA device: AUTO (if it is found), ON or OFF")
option(LEARNER_TESTS "Build the tests" ON)
option(LEARNER_WERROR "Treat the compiler's warnings about the source as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
# What must be fast says so itself; the rest compiles sooner at -O2.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Folders.cmake)

add_subdirectory(proto)
add_subdirectory(src)
add_subdirectory(tools)
if(LEARNER_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()
