protobuf_generate_cpp(sources headers caffe.proto learner.proto weights.proto)
add_library(learner_proto STATIC ${sources} ${headers})
target_include_directories(learner_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(learner_proto PUBLIC protobuf::libprotobuf)
