"""Timed in an interpreter that has imported nothing else."""

import subprocess
import sys

SCRIPT = """
import time
start = time.perf_counter()
from {package}.graph import StateGraph
seconds = time.perf_counter() - start
print(seconds, *[line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line])
"""


def import_graph(side):
    script = SCRIPT.format(package="elsewhen" if side.ours else "langgraph")
    seconds, kilobytes = subprocess.check_output([sys.executable, "-c", script]).split()
    side.seconds, side.memory = float(seconds), int(kilobytes) * 1024
