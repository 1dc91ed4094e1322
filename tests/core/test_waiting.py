"""Quick waits must give up when they do not pay, and leave threads as they found them."""

import itertools
import multiprocessing
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from tfagents_lite.core import waiting

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere waits are ordinary.")


class Answer:
    """Stands in for the lock of an answer that has not come, and calls `asleep` in its place."""

    def __init__(self, asleep=int):
        self.acquire = asleep

    def locked(self):
        return True


@pytest.fixture
def sharing_pays(monkeypatch):
    monkeypatch.setattr(waiting, "Trial", lambda: lambda: True)


def test_attempts_that_are_in_vain_become_rare():
    backoff, made = waiting.Backoff(), []
    assert not any(backoff.attempt(made.append, i) for i in range(1000))
    assert len(made) == 8


def test_attempts_that_succeed_are_never_skipped():
    backoff = waiting.Backoff()
    assert [backoff.attempt(abs, -i) for i in range(1, 100)] == list(range(1, 100))


@pytest.mark.parametrize("first", [False, True])
def test_a_trial_keeps_the_quicker_way_despite_pauses_and_notices_a_change(monkeypatch, first):
    trial, now = waiting.Trial(), [0.0]
    monkeypatch.setattr(waiting, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))

    def share_right(quicker, calls):
        right = []
        for i in range(calls):
            right.append(trial() == quicker)
            now[0] += (1e-2 if i % 50 == 0 else 4e-5) if right[-1] else 5e-5
        return sum(right) / calls

    assert share_right(first, 1024) == pytest.approx(0.75, abs=0.01)  # A warm-up, with one trial.
    assert share_right(not first, 2048) > 0.85
    share_right(not first, 4096 + 8192 + 16384)
    assert share_right(first, 2**15) > 0.99 and share_right(not first, 2**15) > 0.99


def test_slow_calls_never_try_the_method(monkeypatch):
    trial, clock = waiting.Trial(), itertools.count(0, 1e-3)
    monkeypatch.setattr(waiting, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    assert not any(trial() for _ in range(5000))


@on_linux
def test_no_thread_stays_tied_once_sharing_has_lost(monkeypatch):
    monkeypatch.setattr(waiting, "Trial", lambda: iter([True, False]).__next__)
    shared, before, seen = waiting.SharedCore(), os.sched_getaffinity(0), []
    with ThreadPoolExecutor(1) as helper:
        helper.submit(int).result()
        for _ in range(2):
            shared.wait(Answer(lambda: seen.append(os.sched_getaffinity(0))))
            helper.submit(shared.tie_helper).result()
            seen.append(helper.submit(os.sched_getaffinity, 0).result())
    assert len(seen[0]) == 1 and seen == [seen[0], seen[0], before, before]


@on_linux
@pytest.mark.usefixtures("sharing_pays")
def test_a_helper_joins_the_callers_core_until_another_replaces_it():
    shared, before = waiting.SharedCore(), os.sched_getaffinity(0)
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:

        def cores():
            return [pool.submit(os.sched_getaffinity, 0).result() for pool in (first, second)]

        assert cores() == [before, before]
        one = set()
        shared.wait(Answer(lambda: one.update(os.sched_getaffinity(0))))
        assert len(one) == 1 and os.sched_getaffinity(0) == before
        first.submit(shared.tie_helper).result()
        assert cores() == [one, before]
        second.submit(shared.tie_helper).result()
        assert cores() == [before, one]
        shared.free_helper()
        assert cores() == [before, before]


@on_linux
@pytest.mark.usefixtures("sharing_pays")
def test_an_interrupt_or_a_second_program_leaves_no_thread_tied():
    def interrupt():
        raise KeyboardInterrupt

    programs, before = [waiting.SharedCore(), waiting.SharedCore()], os.sched_getaffinity(0)
    policy = os.sched_getscheduler(0)
    for shared in programs:
        with pytest.raises(KeyboardInterrupt):
            shared.wait(Answer(interrupt))
        assert os.sched_getaffinity(0) == before
    for method in (waiting.SharedCore.tie_helper, waiting.SharedCore.free_helper):
        for shared in programs:
            method(shared)
    assert os.sched_getaffinity(0) == before and os.sched_getscheduler(0) == policy


@on_linux
@pytest.mark.usefixtures("sharing_pays")
def test_a_caller_that_is_answered_at_once_is_never_tied(monkeypatch):
    tied, answered = [], threading.Lock()
    monkeypatch.setattr(waiting, "SOON", 1000.0)
    monkeypatch.setattr(waiting, "_yield", answered.release)
    monkeypatch.setattr(os, "sched_setaffinity", lambda *arguments: tied.append(arguments))
    answered.acquire()
    waiting.SharedCore().wait(answered)
    assert not (tied or answered.locked())


@on_linux
@pytest.mark.usefixtures("sharing_pays")
def test_a_caller_seldom_yields_to_a_program_that_keeps_the_core(monkeypatch):
    shared, yields = waiting.SharedCore(), []
    monkeypatch.setattr(waiting, "SOON", -1.0)
    monkeypatch.setattr(waiting, "_yield", lambda: yields.append(1))
    for _ in range(60):
        shared.wait(threading.Lock())
    assert len(yields) == 4


@on_linux
@pytest.mark.usefixtures("sharing_pays")
def test_a_sandbox_that_forbids_it_is_asked_once(monkeypatch):
    asked = []

    def refuse(*arguments):
        asked.append(arguments)
        raise PermissionError

    monkeypatch.setattr(os, "sched_setaffinity", refuse)
    shared = waiting.SharedCore()
    for _ in range(3):
        shared.wait(Answer())
        shared.tie_helper()
        shared.free_helper()
    assert len(asked) == 1


@on_linux
def test_watching_leaves_the_message_and_soon_stops_for_a_silent_pipe(monkeypatch):
    monkeypatch.setattr(waiting.hardware, "has_cpu_quota", lambda: False)
    ours, theirs = multiprocessing.Pipe()
    watch, yields = waiting.Watch(ours), []
    monkeypatch.setattr(os, "sched_yield", lambda: yields.append(1))
    theirs.send("step")
    watch()
    assert not yields and ours.recv() == "step"
    watch()
    watched = len(yields)
    watch()
    assert watched and len(yields) == watched


@on_linux
@pytest.mark.parametrize("early, seconds", [(0, 0.001), (10, 0.003), (1000, 0.021)])
def test_early_messages_earn_one_longer_watch(monkeypatch, early, seconds):
    now, (ours, theirs) = [0.0], multiprocessing.Pipe()
    monkeypatch.setattr(waiting.hardware, "has_cpu_quota", lambda: False)
    monkeypatch.setattr(waiting, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(os, "sched_yield", lambda: now.__setitem__(0, now[0] + 1e-5))
    watch = waiting.Watch(ours)
    theirs.send("step")
    for _ in range(early):
        watch()
    ours.recv()
    watch()
    assert now[0] == pytest.approx(seconds, abs=3e-5)
    for _ in range(5):  # Four are skipped.
        watch()
    assert now[0] == pytest.approx(seconds + 0.001, abs=6e-5)
