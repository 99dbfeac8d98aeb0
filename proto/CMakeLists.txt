protobuf_generate_cpp(sources headers caffe.proto events.proto learner.proto weights.proto)
# Compiling ONNX's schema here spares the package a library, and suits any version of Protobuf.
configure_file(${ONNX_SCHEMA} onnx.proto COPYONLY)
add_custom_command(OUTPUT onnx.pb.cc onnx.pb.h COMMAND protobuf::protoc --cpp_out=. onnx.proto
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/onnx.proto)
add_custom_target(learner_proto_sources DEPENDS ${sources} ${headers} onnx.pb.cc onnx.pb.h)

# The generated headers, for the code that uses the messages.
add_library(learner_proto INTERFACE)
add_dependencies(learner_proto learner_proto_sources)
target_include_directories(learner_proto SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(learner_proto INTERFACE protobuf::libprotobuf)

# Their code, of which a process may have only one copy: the library's.
add_library(learner_proto_objects OBJECT ${sources} ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb.cc)
target_link_libraries(learner_proto_objects PUBLIC learner_proto)
target_compile_options(learner_proto_objects PRIVATE ${LEARNER_LIBRARY_FLAGS})
