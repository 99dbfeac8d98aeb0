# The module `caffe`. The build tree has a copy of it in python/, ready for PYTHONPATH.

set(package ${PROJECT_BINARY_DIR}/python/caffe)
set(installed ${LEARNER_PYTHON_MODULES}/caffe)

Python_add_library(learner_python MODULE WITH_SOABI
  binding/blob.cpp binding/module.cpp binding/python_layer.cpp)
target_link_libraries(learner_python PRIVATE learner_library learner_common pybind11::headers)
target_compile_definitions(learner_python PRIVATE LEARNER_VERSION="${PROJECT_VERSION}")
learner_compile_as_one(learner_python)
cmake_path(ABSOLUTE_PATH installed BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX} OUTPUT_VARIABLE absolute)
file(RELATIVE_PATH library_folder ${absolute} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(learner_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package}
  CXX_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN/${library_folder})
install(TARGETS learner_python DESTINATION ${installed})

file(GLOB_RECURSE files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/caffe CONFIGURE_DEPENDS
  caffe/*.py caffe/*.pyi caffe/py.typed)
file(MAKE_DIRECTORY ${package}/proto)
foreach(name IN LISTS files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/caffe/${name} ${package}/${name} SYMBOLIC)
  cmake_path(GET name PARENT_PATH folder)
  install(FILES caffe/${name} DESTINATION ${installed}/${folder})
endforeach()

set(schema ${PROJECT_SOURCE_DIR}/proto/caffe.proto)
add_custom_command(OUTPUT ${package}/proto/caffe_pb2.py DEPENDS ${schema}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/proto --python_out=${package}/proto ${schema})
add_custom_target(learner_python_schema DEPENDS ${package}/proto/caffe_pb2.py)
add_dependencies(learner_python learner_python_schema)
install(FILES ${package}/proto/caffe_pb2.py ${schema} DESTINATION ${installed}/proto)
add_dependencies(programs learner_python)

if(SKBUILD)
  install(FILES learner_programs.py DESTINATION .)
else()
  # The programs find the module where an installation has it.
  cmake_path(GET LEARNER_PYTHON_MODULES_FROM_PROGRAMS PARENT_PATH folder)
  file(MAKE_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${folder})
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/python
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${LEARNER_PYTHON_MODULES_FROM_PROGRAMS} SYMBOLIC)
endif()
