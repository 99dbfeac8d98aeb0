"""The schema of Caffe's files, as Protobuf classes in `caffe_pb2`."""

# Scripts reach it as an attribute of google.protobuf, without importing it.
import google.protobuf.text_format  # noqa: F401
