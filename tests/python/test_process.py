"""Isobit in the life of a process: its exit, forks, threads and memory. Each test has an interpreter of its own."""

import os
import subprocess
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's /proc")

# Defines `lstm`, with 64 inputs and 256 units.
LSTM = """
import numpy as np
import isobit
shapes = {"weight_ih_l0": (1024, 64), "weight_hh_l0": (1024, 256)}
weights = {name: np.full(shape, 0.01, np.float32) for name, shape in shapes.items()}
lstm = isobit.LSTM.from_torch(weights)
"""


def run_python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    ("library", "call"),
    [("numpy", "lstm(x)"), ("numpy", "isobit.LSTM.from_torch(weights)"), ("torch", "isobit.layer_norm(x)")],
)
def test_python_exits_while_daemon_threads_are_in_a_call(library, call):
    pytest.importorskip(library)
    run_python(f"""{LSTM}
import {library} as library
import sys, threading, time

class SlowToExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)  # The threads ask for the GIL while the interpreter is finalising.

def work(started):
    while True:
        {call}
        started.set()

x = library.ones((20, 8, 64), dtype=library.float32)
sys.modules["slow_to_exit"] = SlowToExit()
for started in threading.Event(), threading.Event():
    threading.Thread(target=work, args=[started], daemon=True).start()
    started.wait()
""")


def test_an_exit_handler_can_still_join_a_daemon_thread():
    code = f"""
import atexit, threading
stop = threading.Event()
atexit.register(lambda: (stop.set(), thread.join(), print(lstm(x)[0].shape)))  # It runs after Isobit's.
{LSTM}
x = np.ones((20, 8, 64), np.float32)
thread = threading.Thread(target=lambda: (stop.wait(), lstm(x)), daemon=True)
thread.start()
"""
    assert run_python(code) == "(20, 8, 256)\n"


@linux_only
@pytest.mark.parametrize("convert", ["x.numpy()", "x"])
def test_a_forked_child_is_the_first_to_import_isobit(convert):
    pytest.importorskip("torch")
    code = f"""
import ctypes, os, signal, torch
x = torch.arange(1e6).view(1000, 1000)
expected = torch.nn.functional.layer_norm(x, [1000]).numpy()
# PyTorch may have an OpenMP of its own, so this starts the system's threads too.
ctypes.CDLL("libgomp.so.1").GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
if os.fork() == 0:
    signal.alarm(30)
    import isobit, numpy
    isobit.set_num_threads(2)
    os._exit(not numpy.allclose(isobit.layer_norm({convert}), expected, atol=1e-2))
print(os.wait()[1])
"""
    assert run_python(code, OMP_NUM_THREADS="2", PYTHONWARNINGS="ignore") == "0\n"


@linux_only
def test_the_default_is_no_more_threads_than_processors():
    code = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import isobit
print(isobit.info()["threads"])
"""
    assert run_python(code, OMP_NUM_THREADS="64") == "1\n"


@linux_only
def test_a_large_call_does_not_keep_its_scratch():
    code = f"""{LSTM}
import os, pathlib

def resident_bytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

x = np.ones((1, 40000, 64), np.float32)
before = resident_bytes()
lstm(x)
print(resident_bytes() - before)
"""
    assert int(run_python(code)) < 32 << 20
