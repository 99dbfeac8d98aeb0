"""The simulated GPU runs a program that keeps the rules, and catches each that breaks one."""

import os
import signal

import pytest

WRONG_RESULT = 1
REFUSED = 70

ON_ONE_RANK = {
    "memory that nothing wrote": WRONG_RESULT,
    "the host reads device memory": -signal.SIGSEGV,
    "more memory than there is": WRONG_RESULT,
    "freed memory": "cudaMemcpyAsync: the source (4 bytes",
    "another GPU's memory": "is outside this GPU's allocated memory",
    "a thread with no GPU": "cudaMalloc: this thread has not called cudaSetDevice",
    "a missing event": WRONG_RESULT,
    "a store beyond an allocation": "add_kernel(float*, float): thread (64, 0, 0)",
    "a misaligned load": "is misaligned in this GPU's allocated memory",
    "too many threads": "cudaLaunchKernel: 1x1x1 blocks of 65x1x1 threads are outside the limits",
    "a barrier that some threads skip": "a barrier that other threads never reach",
    "a missing barrier": WRONG_RESULT,
    "an allocation during a capture": "cudaMalloc: it is not allowed during a capture",
    "a stream that does not rejoin": "cudaStreamEndCapture: a stream has not rejoined",
    "a wrong leading dimension": "cublasGemmEx: the leading dimension of A is 2",
    "a workspace that is too small": "cudnnBackendExecute: the workspace",
}
ON_THREE_RANKS = {
    "collectives in different orders": "ncclAllReduce: the ranks disagree: rank ",
    "work behind a call in progress": "ncclAllReduce is still in progress",
    "a split in other colours": WRONG_RESULT,
    "a call after an abort": "is not a live communicator",
}


@pytest.mark.parametrize("name", ON_ONE_RANK | ON_THREE_RANKS)
def test_a_mistake_is_caught(job, simulated, name):
    options = {"ranks": 1 if name in ON_ONE_RANK else 3, "env": os.environ | {"LEARNER_SIMULATED_GPUS": "3"}}
    job.run("simulator_misuse", name, "right", **options)
    outcome = (ON_ONE_RANK | ON_THREE_RANKS)[name]
    if isinstance(outcome, str):
        assert outcome in job.run("simulator_misuse", name, "wrong", status=REFUSED, **options).stderr
    else:
        job.run("simulator_misuse", name, "wrong", status=outcome, **options)
