set(LEARNER_WARNINGS -Wall -Wextra $<$<BOOL:${LEARNER_WERROR}>:-Werror>)

# learner_folder(NAME [SOURCES files...] [USES folders...] [LIBRARIES libraries...])
#
# One folder of src/, by default with all its .cpp files. It sees only its own headers and those of
# the folders that it uses, so an include in the wrong direction does not compile.
function(learner_folder name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES;LIBRARIES")
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS ${name}/*.cpp)
  endif()
  list(GET arg_SOURCES 0 first)
  cmake_path(ABSOLUTE_PATH first)
  cmake_path(GET first PARENT_PATH folder)
  cmake_path(GET folder FILENAME folder_name)
  set(headers ${PROJECT_BINARY_DIR}/include/${folder_name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${folder} ${headers}/${folder_name} SYMBOLIC)

  add_library(learner_${name} STATIC ${arg_SOURCES})
  list(TRANSFORM arg_USES PREPEND learner_)
  target_include_directories(learner_${name} PUBLIC ${headers})
  target_link_libraries(learner_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LIBRARIES})
  target_compile_options(learner_${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${LEARNER_WARNINGS}>")
  if(learner_format IN_LIST arg_USES OR name STREQUAL format)
    target_precompile_headers(learner_${name} PRIVATE <caffe.pb.h>)
  endif()
endfunction()

# A linker would otherwise drop the layers and kernels that only register themselves.
function(learner_executable name)
  add_executable(${name} ${ARGN})
  set_property(TARGET ${name} PROPERTY
    LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,learner_layers,learner_cpu,learner_cuda")
endfunction()

# Sets `result` to one generated source for each header of src/ops that lists kernels.
function(learner_functor_units result template extension)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/ops/*.hpp)
  foreach(path IN LISTS headers)
    cmake_path(GET path STEM header)
    file(STRINGS ${path} lists_kernels REGEX "^using ${header}_kernels")
    if(lists_kernels)
      configure_file(${template} functors/${header}.${extension} @ONLY)
      list(APPEND units ${CMAKE_CURRENT_BINARY_DIR}/functors/${header}.${extension})
    endif()
  endforeach()
  set(${result} ${units} PARENT_SCOPE)
endfunction()
