"""Prints the images per second of ONNX Runtime's forward pass: onnx_forward.py MODEL BATCH ITERATIONS."""

import os
import sys
import time

import numpy
import onnxruntime


def main() -> None:
    model, batch, iterations = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")  # As learner does.
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    (given,) = session.get_inputs()
    inputs = {given.name: numpy.random.rand(batch, *given.shape[1:]).astype("float32")}

    def seconds_for(passes: int) -> float:
        start = time.perf_counter()
        for _ in range(passes):
            session.run(None, inputs)
        return time.perf_counter() - start

    seconds_for(max(2, iterations // 5))
    print(batch * iterations / seconds_for(iterations))


if __name__ == "__main__":
    main()
