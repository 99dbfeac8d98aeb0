"""The schema of Caffe's files, as Protobuf classes in `caffe_pb2`."""
