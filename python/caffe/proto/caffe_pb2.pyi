# The build generates the module from proto/caffe.proto.
from typing import Any

def __getattr__(name: str) -> Any: ...
