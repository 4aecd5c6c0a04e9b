import subprocess
import sys

import pytest

SCRIPT = """
import threading, time
import numpy as np
from clpd import Detector

class SlowFinalizer:
    def __del__(self):
        is_freeing.set()
        time.sleep(0.5)
        print("freed")

is_freeing, detector = threading.Event(), Detector()
detector.model.networks["slow"] = SlowFinalizer()
detector.detect([np.zeros((64, 64, 3), np.uint8)] * 2)
del detector
assert is_freeing.wait(30)
"""


@pytest.mark.slow
def test_interpreter_exit_waits_for_worker_to_free_model():
    """torch aborts the process if the interpreter finalizes while a thread frees a module."""
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "freed\n"
