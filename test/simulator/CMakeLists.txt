# The simulated GPU: object files that a program links in place of NVIDIA's libraries.

find_package(Boost REQUIRED COMPONENTS context)

# learner_translate_kernels(TARGET SOURCES...) gives TARGET the PTX of those CUDA sources, as C++.
function(learner_translate_kernels target)
  set(folder ${PROJECT_SOURCE_DIR}/test/simulator)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM name)
    set(stem ${PROJECT_BINARY_DIR}/ptx/${name})
    add_custom_command(OUTPUT ${stem}.ptx DEPENDS ${source} DEPFILE ${stem}.d
      COMMAND ${CMAKE_CUDA_COMPILER} -ptx -arch=compute_90 ${LEARNER_CUDA_FLAGS} -DNDEBUG
        -I${PROJECT_SOURCE_DIR}/src -I${PROJECT_SOURCE_DIR}/include -MD -MF ${stem}.d ${source} -o ${stem}.ptx)
    add_custom_command(OUTPUT ${stem}.cpp
      DEPENDS ${stem}.ptx ${folder}/translate_ptx.py ${folder}/ptx_instructions.py
      COMMAND ${LEARNER_TEST_PYTHON} -B ${folder}/translate_ptx.py ${stem}.ptx ${stem}.cpp)
    target_sources(${target} PRIVATE ${stem}.cpp)
    set_source_files_properties(${stem}.cpp PROPERTIES
      COMPILE_OPTIONS "-O1;-w;-fwrapv;-fno-strict-aliasing;-fno-math-errno;-ffp-contract=off")
  endforeach()
endfunction()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/ptx)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(simulator OBJECT ${sources})
get_target_property(kernel_sources learner_cuda_kernels SOURCES)
learner_translate_kernels(simulator ${kernel_sources})
target_include_directories(simulator PUBLIC ..)
target_compile_definitions(simulator PRIVATE LEARNER_GPU_MODELS="${PROJECT_SOURCE_DIR}/test/backend/cuda")
target_link_libraries(simulator PUBLIC learner_common learner::cuda_libraries
  PRIVATE Boost::context learner::dnnl MPI::MPI_CXX nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX)
# The runtime's archive is then never needed. If it is, for a call with no stand-in, linking fails
# with a second definition of the others.
target_link_options(simulator INTERFACE LINKER:--wrap=dlopen,--wrap=dlsym)

learner_library(simulated_library simulator ${LEARNER_LIBRARY_PARTS})
# It has the real library's name, so that the Python module can run on it too.
set_property(TARGET simulated_library PROPERTY LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/simulated)

add_executable(learner_simulated)
target_link_libraries(learner_simulated PRIVATE learner_cli learner_command_line simulated_library)

add_executable(simulator_misuse misuse/main.cpp misuse/kernels.cu)
learner_translate_kernels(simulator_misuse misuse/kernels.cu)
target_include_directories(simulator_misuse PRIVATE ..)
target_link_libraries(simulator_misuse PRIVATE simulated_library learner_common learner::cuda_libraries)
