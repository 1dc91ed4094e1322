import os
import subprocess
import sys

import numpy as np
import pytest

import tfagents_lite as tl
from tests import toys
from tests.helpers import ROOT, resolve, small
from tfagents_lite.core import hardware
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.engine import devices
from tfagents_lite.ops.placement import Int32Variable
from tfagents_lite.settings import registry

FAMILIES = ["unreal", "dqn", "sac"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", [FAMILIES, sorted({*registry.names()} - {*FAMILIES}), ["others"]], ids=" ".join
)
@pytest.mark.thorough
def test_they_train_on_a_second_device_with_kernels_that_a_gpu_has(names):
    command = [sys.executable, "-m", "tests.gpu", *names]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture
def gpus(monkeypatch):
    """TensorFlow says that it has two."""
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["first", "second"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda device: None)
    monkeypatch.setattr(tf.test, "is_built_with_gpu_support", lambda: True)


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """The driver says that it has two."""
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 'GPU 0: A (UUID: GPU-a)'\necho 'GPU 1: B (UUID: GPU-b)'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", False)


def chosen(env="CartPole-v1", **options):
    return devices.choose(resolve("ppo", env, **options)[0])


def test_auto_takes_a_gpu_unless_the_network_is_tiny_or_already_elsewhere(gpus):
    assert chosen().device == "CPU:0" and "small" in str(chosen())
    assert chosen(toys.Spot).device == chosen(hidden_sizes=(1024, 1024)).device == "GPU:0"
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(8)])
    assert chosen(network=model) == ("CPU:0", "your network's variables are there.")
    with pytest.raises(tl.UsageError, match="its optimizer is on CPU:0"):
        chosen(optimizer=keras.optimizers.Adam(), anneal_learning_rate=False, device="gpu")


@pytest.mark.parametrize(
    ("asked", "device"), [("GPU", "GPU:0"), ("cuda:1", "GPU:1"), ("/device:CPU:0", "CPU:0")]
)
def test_a_device_is_named_as_people_write_it(asked, device, gpus):
    assert chosen(device=asked).device == device


@pytest.mark.parametrize(("asked", "message"), [("gpu:2", "has 2, counted"), ("tpu", "expected")])
def test_a_device_that_is_not_there_is_refused(asked, message, gpus):
    with pytest.raises(tl.UsageError, match=message):
        chosen(device=asked)


def test_a_card_that_tensorflow_cannot_use_is_named_with_the_fix(cards, monkeypatch):
    assert chosen().device == "" and "pip install '.[cuda]'" in chosen().why
    with pytest.raises(tl.UsageError, match="cannot use the NVIDIA card"):
        chosen(device="gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert str(chosen()) == "Training on the CPU: TensorFlow finds no GPU."


@pytest.mark.parametrize(("visible", "found"), [(None, ["0", "1"]), ("1", ["1"]), ("", [])])
def test_cards_are_those_that_cuda_would_show(visible, found, cards, monkeypatch):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.nvidia_cards() == found


def test_a_layer_that_xla_cannot_compile_trains_without_it():
    layers = keras.layers.RandomRotation(0.1), keras.layers.Flatten(), keras.layers.Dense(4)
    agent = small("A2C", toys.Spot, network=keras.Sequential(layers), eager=False)
    before = layers[-1].kernel.numpy()
    agent.fit(16, verbose=0)
    assert (layers[-1].kernel.numpy() != before).any()


def test_a_widened_variable_acts_as_an_int32_one():
    variable = Int32Variable(tf.Variable([1, 2], dtype=tf.int64))
    tf.function(lambda: variable.assign_add([2, 2]).value())()
    assert (2 * variable - variable[0]).numpy().tolist() == [3, 5]
    assert np.asarray(variable).dtype == tf.identity(variable).numpy().dtype == np.int32
