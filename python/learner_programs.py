"""The commands that pip installs. Each becomes the program of its name, which the package holds."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "caffe/native/bin" / Path(sys.argv[0]).name
    os.environ.setdefault("LEARNER_PYTHON", sys.executable)
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, sys.argv)
