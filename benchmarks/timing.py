"""Shared by the benchmarks: timing, and a Markdown table of ratios."""

import compileall
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

# As pip does for every installed package. Otherwise a new process may be timed while it compiles our source.
compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)


def best_time(call, budget=2.0, most=2000):
    """The shortest of several warm calls, and a result. A call that takes over `budget` seconds runs once."""
    time.sleep(0.3)  # lets the last library's idle threads stop spinning
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def with_deadline(call, seconds):
    """The call's result from a child process, or None if it takes too long."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: (os.setpgrp(), sender.send(call())))
    child.start()
    sender.close()
    if not receiver.poll(seconds):
        os.killpg(child.pid, signal.SIGKILL)
        return None
    return receiver.recv()


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def ratio(peer, ours):
    value = peer / ours
    return f"{value:,.0f}×" if value >= 20 else f"{value:.1f}×"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    print("|" + "---|" * len(cells))


def wanted(label):
    """Words on the command line pick the cases whose label holds one of them."""
    return len(sys.argv) == 1 or any(word in label for word in sys.argv[1:])
