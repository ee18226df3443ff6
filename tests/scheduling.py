"""Fixtures that change how threads take turns, and how time passes."""

import random
import sys
import threading
import time

import pytest


def pytest_addoption(parser):
    parser.addoption("--jostle", action="store_true", help="make threads yield at random, to find races")


def _yielding(odds):
    dice = random.Random()

    def on_event(frame, event, argument):
        if event == "call" and dice.random() < odds:
            time.sleep(dice.choice([0, 0, 0.0005]))

    return on_event


def _in_new_threads(profile):
    before = threading.getprofile()
    threading.setprofile(profile)
    yield
    threading.setprofile(before)


@pytest.fixture
def jostled():
    """The threads that the test starts yield at every call."""
    yield from _in_new_threads(_yielding(1))


@pytest.fixture(autouse=True)
def _jostled_on_request(request):
    yield from _in_new_threads(_yielding(0.004) if request.config.getoption("jostle") else None)


@pytest.fixture(scope="module")
def unhurried():
    """Threads switch only when they block. LangGraph can lose a parallel task's writes if it is preempted."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1)
    yield
    sys.setswitchinterval(before)


@pytest.fixture
def unstalled(monkeypatch):
    """The monotonic clock never jumps by more than 50 ms, so a machine that stalls causes no timeout."""
    real, lock = time.monotonic, threading.Lock()
    last = shown = real()

    def clock():
        nonlocal last, shown
        with lock:
            before, last = last, real()
            shown += min(last - before, 0.05)
            return shown

    monkeypatch.setattr(time, "monotonic", clock)
