# Sets LEARNER_WITH_CUDA, and with it the target learner::cuda_libraries.

set(LEARNER_WITH_CUDA OFF)
# NVIDIA's driver makes that file on a machine with a GPU.
if(NOT LEARNER_CUDA OR (LEARNER_NATIVE AND LEARNER_CUDA STREQUAL AUTO AND NOT EXISTS /dev/nvidiactl))
  return()
endif()

if(NOT DEFINED CUDAToolkit_ROOT AND EXISTS ${PROJECT_BINARY_DIR}/cuda/bin/nvcc)
  set(CUDAToolkit_ROOT ${PROJECT_BINARY_DIR}/cuda)  # From tools/install-cuda.
endif()
# For a project that requires 3.25, CMake 3.25.1 fails on a toolkit without nvToolsExt, as 13 is.
set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit 12 QUIET)
set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
if(CUDAToolkit_FOUND)
  foreach(library cudnn nccl)
    find_path(${library}_INCLUDE_DIR ${library}.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_library(${library}_LIBRARY ${library} HINTS ${CUDAToolkit_LIBRARY_DIR})
  endforeach()
endif()
if(CUDAToolkit_FOUND AND cudnn_INCLUDE_DIR AND cudnn_LIBRARY AND nccl_INCLUDE_DIR AND nccl_LIBRARY)
  set(least_versions LEARNER_LEAST_CUDNN=90800 LEARNER_LEAST_NCCL=21400)
  list(TRANSFORM least_versions PREPEND -D OUTPUT_VARIABLE least_version_flags)
  try_compile(LEARNER_CUDA_IS_RECENT SOURCE_FROM_CONTENT versions.cpp [[
      #include <cudnn.h>
      #include <nccl.h>
      static_assert(CUDNN_VERSION >= LEARNER_LEAST_CUDNN && NCCL_VERSION_CODE >= LEARNER_LEAST_NCCL);
      int main() {}
    ]] NO_CACHE COMPILE_DEFINITIONS ${least_version_flags} CMAKE_FLAGS
    "-DINCLUDE_DIRECTORIES=${CUDAToolkit_INCLUDE_DIRS};${cudnn_INCLUDE_DIR};${nccl_INCLUDE_DIR}")
endif()
if(NOT LEARNER_CUDA_IS_RECENT)
  set(reason "The CUDA device needs at least the CUDA Toolkit 12, cuDNN 9.8 and NCCL 2.14")
  if(NOT LEARNER_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "${reason}")
  endif()
  message(STATUS "${reason}; building for the CPU only")
  return()
endif()

# Code for the first of each family runs on the rest of it, and PTX serves later families.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND LEARNER_NATIVE)
  set(CMAKE_CUDA_ARCHITECTURES native)
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real)
  if(CUDAToolkit_VERSION VERSION_LESS 13)
    list(PREPEND CMAKE_CUDA_ARCHITECTURES 70-real)
  endif()
  # Making PTX takes most of the time, and our kernels use nothing newer than 9.0, so these share one.
  set(from_90 compute_90,sm_90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    string(APPEND from_90 ,sm_100,sm_120)
  endif()
  set(LEARNER_CUDA_LATER_CODE --generate-code=arch=compute_90,code=[${from_90}])
endif()
if(NOT DEFINED CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
enable_language(CUDA)
# CMake 3.25 does not know nvcc's C++20. A host function in device code is only a warning to nvcc.
set(LEARNER_CUDA_FLAGS -std=c++20 --Werror=cross-execution-space-call)
if(CUDAToolkit_VERSION VERSION_LESS 13)
  list(APPEND LEARNER_CUDA_FLAGS -Wno-deprecated-gpu-targets)
endif()
if(LEARNER_WERROR)
  list(APPEND LEARNER_CUDA_FLAGS --Werror=all-warnings)
endif()

add_library(learner::cuda_libraries INTERFACE IMPORTED)
target_include_directories(learner::cuda_libraries INTERFACE ${cudnn_INCLUDE_DIR} ${nccl_INCLUDE_DIR})
# The others are opened when they are needed, from these folders or else from the system's.
target_link_libraries(learner::cuda_libraries INTERFACE CUDA::cudart_static ${CMAKE_DL_LIBS})
cmake_path(GET CUDA_cublas_LIBRARY PARENT_PATH cublas_folder)
cmake_path(GET cudnn_LIBRARY PARENT_PATH cudnn_folder)
cmake_path(GET nccl_LIBRARY PARENT_PATH nccl_folder)
set(LEARNER_CUDA_LOADING ${least_versions} LEARNER_CUBLAS_FOLDER="${cublas_folder}"
  LEARNER_CUDNN_FOLDER="${cudnn_folder}" LEARNER_NCCL_FOLDER="${nccl_folder}")
set(LEARNER_WITH_CUDA ON)
message(STATUS "Building the CUDA device with toolkit ${CUDAToolkit_VERSION}")
