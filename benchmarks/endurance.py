"""Trains DQN on Pong for a while, and shows its memory and what it leaves running.

python -m benchmarks.endurance [MINUTES]
"""

import gc
import sys
import tempfile
import threading
import time

import psutil

import tfagents_lite

CAPACITY = 10_000
OPTIONS = dict(
    torso="unreal", replay_capacity=CAPACITY, warmup_steps=200, total_steps=10**8, log_every=1000,
    checkpoint_every=10_000, eval_every=20_000, eval_episodes=1,
)  # fmt: skip


def train(seconds: float) -> tuple[int, int, int]:
    """Returns how many child processes, Python threads and threads of any kind remain."""
    process, start, due = psutil.Process(), time.monotonic(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        for progress in tfagents_lite.training("dqn", "ALE/Pong-v5", logdir=folder, **OPTIONS):
            now = time.monotonic() - start
            if progress.steps > CAPACITY and now > due:
                megabytes, due = process.memory_info().rss / 1e6, now + 120
                print(
                    f"{now / 60:4.1f} min, step {progress.steps:,}: {megabytes:,.0f} MB", flush=True
                )
            if now > seconds and progress.updates:
                break
    gc.collect()
    return len(process.children(recursive=True)), threading.active_count(), process.num_threads()


if __name__ == "__main__":
    before = train(0)  # TensorFlow keeps the thread pools that its first run starts.
    after = train(60 * float(sys.argv[1] if sys.argv[1:] else 30))
    print(f"Child processes, Python threads and all threads: {before} before, {after} after.")
    sys.exit(after != before or after[:2] != (0, 1))
