"""A program that stays running must answer rightly, and keep nobody from its variables."""

import gc
import os
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import tensorflow as tf

from tfagents_lite.ops import resident
from tfagents_lite.ops.custom_call import Unfit
from tfagents_lite.ops.execution import Traced

ADD, READ = 0, 1


def make(*functions):
    assert resident.available()
    late = [(function, lambda specs=specs: specs) for function, specs in functions]
    return resident.Resident(late, lambda function, spec: Traced(function, [spec], xla=True))


def counter():
    total, scale = tf.Variable(0.0), tf.Variable(1.0)
    add = lambda x: [total.assign_add(scale * x)], [tf.TensorSpec([])]
    return make(add, (lambda _: [total + 0], [tf.TensorSpec([])])), total, scale


def test_every_dtype_and_shape_comes_back_as_it_went():
    kinds = ["bool", "uint8", "int8", "uint16", "int32", "int64", "bfloat16", "float32", "float64"]
    specs = [tf.TensorSpec(shape, kind) for kind in kinds for shape in ([], [2, 0], [2, 3])]
    program = make((lambda *given: [tf.transpose(x) for x in given], specs))
    random, answers = np.random.default_rng(0), []
    for _ in range(2):
        given = [random.integers(100, size=x.shape).astype(x.dtype.as_numpy_dtype) for x in specs]
        answers += zip(given, program(0, *given), strict=True)
    for x, answer in answers:
        assert (answer.dtype, answer.tolist()) == (x.dtype, x.T.tolist())


@pytest.mark.parametrize("spec", [tf.TensorSpec([None]), tf.TensorSpec([], tf.complex64)])
def test_what_cannot_be_passed_is_refused_when_it_is_traced(spec):
    with pytest.raises(Unfit):
        make((lambda x: [x], [spec]))


def test_others_read_and_change_its_variables_between_any_two_calls():
    (program, total, scale), expected, step = counter(), 0, 1
    for move in np.random.default_rng(0).integers(40, size=600):
        expected += step
        assert program(ADD, 1) == [expected]
        if move == 0:
            assert total.numpy() == expected
        elif move == 1:
            total.assign(expected := -expected)
        elif move == 2:
            scale.assign(step := step + 1)
        elif move == 3:
            program.end()
        assert program(READ, 0) == [expected]
    program.end()  # It fails if the last call, which reads no argument, replied before it received.


def test_a_caller_that_never_pauses_does_not_starve_another_thread(monkeypatch):
    (program, total, _), seen = counter(), []
    program(ADD, 1)
    program.end()
    monkeypatch.setattr(resident, "PATIENCE", 60)
    reader = threading.Thread(target=lambda: seen.append(total.numpy()))
    program(ADD, 1)
    reader.start()
    for _ in range(10**6):
        program(ADD, 1)
        if seen:
            break
    busy = bool(seen)
    program.end()
    assert busy and seen[0] >= 2


def test_compiling_ahead_calls_nothing_and_happens_once():
    program, total, _ = counter()
    assert program.start_compiling() and not program.start_compiling()
    total.assign(5)
    assert program(ADD, 1) == [6]
    program.end()
    assert not program.start_compiling()


def test_every_thread_has_its_cores_back_afterwards():
    def cores():
        return {t.id: os.sched_getaffinity(t.id) for t in psutil.Process().threads()}

    program, *_ = counter()
    own = os.sched_getaffinity(0)
    for _ in range(50):
        program(ADD, 1)
        assert os.sched_getaffinity(0) == own  # An env may start a process at any step.
    program.end()
    assert all(allowed == own for allowed in cores().values())


def test_a_failure_reaches_the_caller_and_the_next_call_works():
    program = make((lambda x: [2 * x], [tf.TensorSpec([2])]))
    with pytest.raises(tf.errors.InternalError, match="broadcast"):
        program(0, np.ones(3))
    assert program(0, np.ones(2))[0].tolist() == [2, 2]


def test_deferred_calls_are_made_in_order_and_their_failures_are_heard():
    program, total, _ = counter()
    program.defer(ADD, 2)
    assert program(ADD, 1) == [3]
    program.end()
    program.defer(ADD, 4)
    program.end()
    assert total.numpy() == 7
    program.defer(ADD, np.ones(3))
    with pytest.raises(tf.errors.InternalError):
        program(READ, 0)


def test_its_thread_ends_with_it():
    program, *_ = counter()
    program(ADD, 1)
    thread = program._server.thread
    del program
    gc.collect()
    thread.join(60)
    assert not thread.is_alive()


def test_no_finalizer_runs_inside_it():
    (program, *_), threads, before = counter(), set(), gc.get_threshold()

    class Cycle:
        def __del__(self):
            threads.add(threading.current_thread())

    program(ADD, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resident, "PATIENCE", 60)
        patch.setattr(resident, "LONGEST_STAY", 60)
        program.end()
        for _ in range(20):  # Past any waits that were to be skipped.
            program(ADD, 1)
        gc.set_threshold(7, 10**6, 10**6)
        for _ in range(500):
            cycle = Cycle()
            cycle.itself = cycle
            del cycle
            program(ADD, 1)
        gc.set_threshold(*before)
        program.end()
    assert threads == {threading.current_thread()} and gc.isenabled()


FORKS_AND_EXITS = """
import atexit
atexit.register(lambda: print(*program(ADD, 1), program.end()))
from tests.ops.test_resident import *
resident.PATIENCE = resident.LONGEST_STAY = 600
program, total, _ = counter()
program(ADD, 3)
if not os.fork():
    with pytest.raises(resident.UsageError, match="forked"):
        program(ADD, 1)
    os._exit(int(total.numpy()))
print(os.waitstatus_to_exitcode(os.wait()[1]), *program(ADD, 1))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="It forks.")
def test_a_fork_and_an_exit_handler_find_the_variables_free():
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", FORKS_AND_EXITS]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.split()) == (0, ["3", "4.0", "5.0", "None"]), done.stderr
