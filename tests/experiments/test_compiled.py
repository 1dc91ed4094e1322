"""The cache of compiled programs that a sweep's runs share."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tfagents_lite.experiments.compiled import SharedPrograms


@pytest.mark.slow
def test_xla_writes_to_the_folder_which_is_then_deleted(tmp_path, monkeypatch):
    (spaced := tmp_path / "two words").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spaced))
    environment = (programs := SharedPrograms()).environment(1)
    code = "import tensorflow as tf; tf.function(tf.exp, jit_compile=True)(tf.ones(3))"
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)
    assert list(Path(shlex.split(environment["TF_XLA_FLAGS"])[-1].partition("=")[2]).iterdir())
    programs.close()
    assert not list(spaced.iterdir())


def test_the_users_own_flags_and_cache_are_kept(monkeypatch):
    programs = SharedPrograms()
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=1")
    assert programs.environment(1)["TF_XLA_FLAGS"].startswith("--tf_xla_auto_jit=1 ")
    assert programs.environment(1) != programs.environment(2)
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory=mine")
    assert not programs.environment(1)
    programs.close()
