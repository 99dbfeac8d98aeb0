if(LEARNER_FUZZ)
  learner_executable(learner_fuzz fuzz/main.cpp fuzz/targets.cpp support/random_net.cpp)
  target_include_directories(learner_fuzz PRIVATE .)
  target_link_libraries(learner_fuzz PRIVATE learner_convert learner_cuda learner_launch learner_selftest)
  target_link_options(learner_fuzz PRIVATE -fsanitize=fuzzer)
  return()
endif()

find_package(Catch2 REQUIRED)
# Debian's interpreter is the one that sees Debian's Python packages.
set(LEARNER_TEST_PYTHON /usr/bin/python3 CACHE FILEPATH "A Python with pytest, the packages of tools/test")
if(LEARNER_WITH_CUDA)
  add_subdirectory(simulator)
endif()

file(GLOB sources CONFIGURE_DEPENDS */*_test.cpp)
if(NOT LEARNER_WITH_CUDA)
  list(FILTER sources EXCLUDE REGEX "cudnn_plans_test.cpp$")
endif()

add_library(test_support OBJECT
  support/fixtures.cpp support/main.cpp support/random_net.cpp support/test_device.cpp)
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC learner_convert learner_cpu learner_cuda learner_launch learner_selftest Catch2::Catch2)

# The tests of the programs preload these.
foreach(library pretend_cores slow_disk ucx_spy)
  add_library(${library} MODULE support/${library}.cpp)
  target_link_libraries(${library} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

add_library(test_cases OBJECT ${sources} fuzz/targets.cpp)
target_link_libraries(test_cases PUBLIC test_support PkgConfig::jpeg $<TARGET_NAME_IF_EXISTS:learner::cuda_libraries>)
target_precompile_headers(test_cases PRIVATE support/catch.hpp <caffe.pb.h>)
# Catch2's macros take long to optimise, and the tests' own code need not be fast.
target_compile_options(test_cases PRIVATE -O0)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
learner_executable(learner_tests)
target_link_libraries(learner_tests PRIVATE test_cases test_support)
if(LEARNER_WITH_CUDA)
  learner_executable(learner_tests_simulated)
  target_link_libraries(learner_tests_simulated PRIVATE simulator test_cases test_support)
  add_test(NAME simulated COMMAND learner_tests_simulated "[gpu]~[slow]")
endif()

if(Catch2_VERSION VERSION_LESS 3)
  set(needs_tests --warn NoTests)  # Later versions fail without any by themselves.
endif()
set(groups base comm cpu cuda data format fuzz image launch layers ops passes plan report runs runtime train gpu)
if(LEARNER_WITH_CUDA)
  list(APPEND groups cudnn)
endif()
foreach(group IN LISTS groups)
  add_test(NAME ${group} COMMAND learner_tests ${needs_tests} [${group}])
endforeach()
set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped for lack of a GPU")

# Recent Catch2 would shuffle the tests, in another order on each rank.
foreach(ranks 2 3)
  add_test(NAME ranks-${ranks} COMMAND ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none
    -n ${ranks} $<TARGET_FILE:learner_tests> ${needs_tests} --order decl [ranks])
endforeach()

add_test(NAME programs COMMAND ${LEARNER_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
  ${CMAKE_CURRENT_SOURCE_DIR}/programs)

get_property(tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 1800 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} ENVIRONMENT
  "LEARNER_BUILD_DIR=${PROJECT_BINARY_DIR};LEARNER_CACHE=${PROJECT_BINARY_DIR}/cache;OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
