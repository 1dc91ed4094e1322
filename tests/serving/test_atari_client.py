"""The manual's Atari client, which has only the SavedModel."""

import pytest

import tfagents_lite as tl
from tests.test_docs import EXAMPLES


@pytest.mark.thorough
def test_it_plays_the_game_that_evaluate_reports(tmp_path):
    fixed_start = {"noop_max": 0}
    run = tl.train(
        "a2c", "SpaceInvadersNoFrameskip-v4", logdir=tmp_path, env_kwargs=fixed_start, num_envs=2,
        total_steps=200, torso="unreal", center_images=True, eval_episodes=0, progress=False,
    )  # fmt: skip
    reported, client = tl.evaluate(run, episodes=1), {}
    exec(next(code for code in EXAMPLES["serving"] if "ale_py" in code), client)

    def played(**more):
        return client["play"](tmp_path / "export" / "1", "space_invaders", **fixed_start, **more)

    assert played() == (reported.returns[0], reported.lengths[0])
    assert reported.mean_return > 0
    assert played(maxpool=False) != played(), "the policy depends on what it sees"
