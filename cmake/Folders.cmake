set(LEARNER_WARNINGS -Wall -Wextra $<$<BOOL:${LEARNER_WERROR}>:-Werror>)

# No other library replaces our functions, so calls within ours can be direct and inlined.
set(LEARNER_LIBRARY_FLAGS -fPIC -fno-semantic-interposition)

# What all of the project's code is compiled with.
add_library(learner_common INTERFACE)
target_include_directories(learner_common INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(learner_common INTERFACE fmt::fmt glog::glog learner_proto Threads::Threads)
target_compile_options(learner_common INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${LEARNER_LIBRARY_FLAGS}>")

# A unity build parses the libraries' headers, and instantiates their templates, once for all of a target's
# files, which halves the time. The private names of those files must therefore differ.
function(learner_compile_as_one target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  # g++ takes each of the files for a header, whose classes must not have members of private types.
  target_compile_options(${target} PRIVATE ${LEARNER_WARNINGS} $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endfunction()

# learner_folder(PATH [SOURCES files...] [LIBRARIES libraries...])
#
# Declares one folder of src/, by default with all its .cpp files, as the target learner_NAME. The folder may
# include headers only of the folders that were declared before it.
function(learner_folder path)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  if(NOT arg_SOURCES)
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS ${path}/*.cpp)
  endif()
  cmake_path(GET path FILENAME name)
  add_library(learner_${name} OBJECT ${arg_SOURCES})
  target_link_libraries(learner_${name} PUBLIC learner_common PRIVATE ${arg_LIBRARIES})
  learner_compile_as_one(learner_${name})
  set_property(GLOBAL APPEND PROPERTY LEARNER_FOLDERS ${path})
  set_property(GLOBAL APPEND PROPERTY LEARNER_FOLDER_TARGETS learner_${name})
endfunction()

# learner_library(NAME PARTS...) links object libraries into a liblearner.
function(learner_library name)
  add_library(${name} SHARED)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME learner)
  if(NOT SKBUILD)  # A wheel cannot hold the links that go with a version.
    set_target_properties(${name} PROPERTIES
      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  endif()
  target_link_libraries(${name} PRIVATE ${ARGN} learner_proto_objects)
  target_link_options(${name} PRIVATE LINKER:-Bsymbolic-functions)
  if(NOT CMAKE_CXX_FLAGS MATCHES -fsanitize)  # A sanitizer's runtime is in the program.
    target_link_options(${name} PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# Fails the build if a file includes a header of a later folder. It comes after the last learner_folder.
function(learner_enforce_folder_order)
  get_property(folders GLOBAL PROPERTY LEARNER_FOLDERS)
  get_property(targets GLOBAL PROPERTY LEARNER_FOLDER_TARGETS)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS *.cpp *.hpp *.cu *.cuh)
  set(script ${PROJECT_SOURCE_DIR}/cmake/CheckFolderOrder.cmake)
  add_custom_command(OUTPUT folder_order.checked DEPENDS ${files} ${script} ${CMAKE_CURRENT_LIST_FILE} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DFOLDERS=${folders}" -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -P ${script}
    COMMAND ${CMAKE_COMMAND} -E touch folder_order.checked)
  add_custom_target(folder_order DEPENDS folder_order.checked)
  list(GET targets 0 first)
  add_dependencies(${first} folder_order)
endfunction()

# Sets `result` to one generated source for each header of src/compiler/ops that lists kernels.
function(learner_functor_units result template extension)
  file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/compiler/ops/*.hpp)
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
