"""TensorFlow's cluster port, which runs code for anyone who reaches it."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.distributed import two_hosts
from tests.helpers import ROOT, resolve, wait_for
from tfagents_lite import UsageError
from tfagents_lite.distribute import loopback

KNOCK = """
import socket, sys
for port in sys.argv[2:]:
    with socket.socket() as knock:
        knock.settimeout(5)
        print(knock.connect_ex((sys.argv[1], int(port))) == 0)
"""


def test_an_open_port_needs_the_users_word(monkeypatch):
    monkeypatch.setattr(loopback, "can_confine", lambda: False)
    with pytest.raises(UsageError, match=r"cannot hold it to one machine.* --trusted_network"):
        resolve("a2c", strategy="multi_worker")
    described = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(described))
    with pytest.raises(UsageError, match=r"TF_CONFIG opens it .* --trusted_network"):
        resolve("a2c", strategy="multi_worker")
    assert resolve("a2c", strategy="multi_worker", trusted_network=True)[0].config.trusted_network


@pytest.mark.slow
@pytest.mark.skipif(
    not (shutil.which("ip") and os.geteuid() == 0), reason="Network namespaces need root and ip."
)
@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.cases_in_ci("False")
def test_local_workers_cannot_be_reached_from_another_host(trusted, tmp_path):
    """Both hosts are network namespaces of this test's own. The trusted case shows that the second
    host does reach a port which is open."""
    words = [sys.executable, "-m", "bin.train_a2c", "--strategy=multi_worker", "--num_workers=2"]
    words += [f"--logdir={tmp_path}", "--total_steps=100000000", "--compile=graph"]
    words += ["--log_every=100", f"--trusted_network={trusted}"]
    with two_hosts() as (ours, other):

        def on(host, *command):
            return subprocess.check_output(["ip", "netns", "exec", host, *command], text=True)

        child = subprocess.Popen(["ip", "netns", "exec", ours, *words], cwd=ROOT)
        try:
            wait_for(lambda: any(p.stat().st_size for p in tmp_path.glob("metrics.jsonl")), child)
            ports = re.findall(r":(\d+) ", on(ours, "ss", "-Hltn"))
            assert len(ports) == 2
            assert (
                on(ours, sys.executable, "-c", KNOCK, "127.0.0.1", *ports).split() == ["True"] * 2
            )
            reached = on(other, sys.executable, "-c", KNOCK, "10.77.0.1", *ports).split()
            assert reached == [str(trusted)] * 2
        finally:
            child.terminate()
            child.wait(120)
