protobuf_generate_cpp(sources headers caffe.proto events.proto learner.proto weights.proto)
add_library(learner_proto STATIC ${sources} ${headers})
target_include_directories(learner_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(learner_proto PUBLIC protobuf::libprotobuf)

# Compiling ONNX's schema here spares the package a library, and suits any version of Protobuf.
configure_file(${ONNX_SCHEMA} onnx.proto COPYONLY)
add_custom_command(OUTPUT onnx.pb.cc onnx.pb.h COMMAND protobuf::protoc --cpp_out=. onnx.proto
  DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/onnx.proto)
add_library(learner_onnx_proto STATIC ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb.cc)
target_include_directories(learner_onnx_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(learner_onnx_proto PUBLIC protobuf::libprotobuf)
