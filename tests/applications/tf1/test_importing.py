"""`unreal_tf1.json` was computed by the original UNREAL graph under TensorFlow 1.15."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite
from tests.helpers import saved, train
from tfagents_lite import UsageError
from tfagents_lite.applications.tf1 import importing as tf1
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.types import Step
from tfagents_lite.losses import auxiliary, value
from tfagents_lite.optimizers.optimizer import Loss
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings.resolving import stored_job

GOLD = json.loads((Path(__file__).parent / "unreal_tf1.json").read_text())
T = GOLD["steps"]


def u(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)


def column(x, dtype=tf.float32):
    return tf.constant(np.asarray(x)[:, None].astype(dtype.as_numpy_dtype))


def write_checkpoint(prefix, shapes, rename=lambda name: name):
    prefix.parent.mkdir(exist_ok=True)
    arrays = {
        rename(name): ((2 * u(name, shape) - 1) * 0.1).astype("f4")
        for name, shape in shapes.items()
    }
    tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(arrays),
        shape_and_slices=[""] * len(arrays),
        tensors=list(arrays.values()),
    )
    return arrays


def frames(part, count):
    return {
        "observation": column(np.floor(256 * u(f"{part}/frames", (count, 84, 84, 3))), tf.uint8)
    }


def actions(name):
    return column(np.floor(4 * u(name, T)), tf.int64)


def steps(part):
    no, reward = tf.zeros([T, 1], tf.bool), column(np.floor(3 * u(f"{part}/last_reward", T)) - 1)
    return Step(frames(part, T), reward, no, no, no, actions(f"{part}/last_action"))


def close(found, expected):
    """1e-4 relative, allowing for the six digits in the file where a value is near zero."""
    np.testing.assert_allclose(np.squeeze(found), expected, rtol=1e-4, atol=1e-7)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    root = tmp_path_factory.mktemp("tf1")
    write_checkpoint(root / "old" / "checkpoint-900", {"stale": [1]})
    write_checkpoint(root / "old" / "checkpoint-1000", GOLD["variables"])
    return tfagents_lite.import_tf1("unreal", root / "old", "lite/Maze-v0", root / "run")


@pytest.mark.slow
def test_the_originals_outputs_losses_gradients_and_updates(imported):
    job = stored_job(RunFolder(imported))
    handed, seen = job.parts(), {}
    agent, weights = job.build_policy(handed), handed.store.weights
    checkpoint.assign(weights, saved(imported))
    agent.build_learner()

    def loss(_=None):
        state = tf.constant(
            np.hstack([u("base/c", (1, 256)), u("base/h", (1, 256))]) - 0.5, tf.float32
        )
        base, seen["state"] = agent.forward(steps("base"), state)
        pc, vr = (agent.forward(steps(part), tf.zeros_like(state))[0] for part in ("pc", "vr"))
        q = agent.pixel_head.q_values(agent.pixel_head(pc.features))
        logits = agent.reward_head(agent._reward_features(frames("rp", 3)))
        seen.update(base=base, vr=vr, q=q, logits=logits)
        advantage, target = column(u("base/advantage", T) - 0.5), column(u("base/return", T))
        rows = agent.loss_terms(base, actions("base/action"), advantage, target) | {
            "loss/pixel_control": auxiliary.pixel_control(
                q, actions("pc/action"), column(u("pc/return", (T, 20, 20)))
            ),
            "loss/value_replay": value.squared_error(vr.value, column(u("vr/return", T))),
            "loss/reward_prediction": auxiliary.reward_prediction(logits, tf.ones([1])),
        }
        terms = {name: tf.reduce_sum(x) for name, x in rows.items()}
        return Loss(agent.total(terms, job.config.entropy_weight), terms)

    with tf.GradientTape() as tape:
        total, terms, _ = loss()
    close(tf.nn.softmax(seen["base"].parameters), GOLD["policy"])
    close(seen["base"].value, GOLD["value"])
    close(seen["state"][0, :8], GOLD["final_c_first8"])
    close(seen["state"][0, 256:264], GOLD["final_h_first8"])
    close(np.mean(seen["q"], (2, 3), np.float64), GOLD["pixel_q_mean_per_step_and_action"])
    close(seen["q"][-1, 0, 3, :4], GOLD["pixel_q_last_step_row3"])
    close(seen["vr"].value, GOLD["replay_value"])
    close(tf.nn.softmax(seen["logits"]), GOLD["reward_probabilities"])
    close(total, GOLD["loss"]["total"])
    tasks = [f"loss/{task}" for task in ("pixel_control", "value_replay", "reward_prediction")]
    base = {name: term for name, term in terms.items() if name not in tasks}
    close(agent.total(base, job.config.entropy_weight), GOLD["loss"]["base"])
    for task in tasks:
        close(getattr(job.config, f"{task[5:]}_weight") * terms[task], GOLD["loss"][task[5:]])

    g = {
        name.removeprefix("weights/"): x.numpy()
        for name, x in tape.gradient(total, weights).items()
        if weights[name].trainable
    }
    in_original_order = [
        *(g[f"network/torso/{i}"] for i in range(6)),
        np.vstack([g["network/lstm/0"], g["network/lstm/1"]]),
        g["network/lstm/2"],
        *(
            g[f"{part}/{i}"]
            for part in ("network/policy", "network/value", "pixel_control")
            for i in (0, 1)
        ),
        *(g["pixel_control/2"][:, :, :1], g["pixel_control/3"][:1]),
        *(g["pixel_control/2"][:, :, 1:], g["pixel_control/3"][1:]),
        *(g["reward_prediction/0"], g["reward_prediction/1"]),
    ]
    norms = [np.linalg.norm(x.astype(float).ravel()) for x in in_original_order]
    close(norms, list(GOLD["gradient_norm"].values()))
    close(np.linalg.norm(norms), GOLD["global_gradient_norm"])

    for expected in GOLD["total_loss_after_updates"]:
        agent.optimizer.minimize(loss, {})
        close(loss().total, expected)


@pytest.mark.parametrize(
    "names",
    [
        ("basic_lstm_cell/weights", "basic_lstm_cell/biases"),
        ("BasicLSTMCell/Linear/Matrix", "BasicLSTMCell/Linear/Bias"),
    ],
)
def test_older_lstm_names_and_missing_heads(names, imported, tmp_path):
    def rename(name):
        return name.replace("basic_lstm_cell/kernel", names[0]).replace(
            "basic_lstm_cell/bias", names[1]
        )

    write_checkpoint(
        tmp_path / "model", {k: v for k, v in GOLD["variables"].items() if "/pc_" not in k}, rename
    )
    weights, options = tf1.convert("unreal", str(tmp_path / "model.index"))
    assert (options["pixel_control"], options["reward_prediction"]) == (False, True)
    assert all((saved(imported)[name] == array).all() for name, array in weights.items())


@pytest.mark.slow
def test_a_dqn_checkpoint_is_served_and_trains_further(tmp_path):
    sizes = {"layer1": (4, 32), "layer2": (32, 16), "q_vals": (16, 2)}
    shapes = {
        f"{scope}/{layer}/{kind}": size[kind == "biases" :]
        for scope in ("action_q_func", "target_q_func")
        for layer, size in sizes.items()
        for kind in ("weights", "biases")
    }
    arrays = write_checkpoint(tmp_path / "old" / "model.ckpt", shapes)
    run = tfagents_lite.import_tf1("dqn", tmp_path / "old", "CartPole-v1", tmp_path / "run")
    q = observation = np.array([0.1, -0.2, 0.3, 0.4])
    for layer in sizes:
        q = q @ arrays[f"action_q_func/{layer}/weights"] + arrays[f"action_q_func/{layer}/biases"]
        q = q if layer == "q_vals" else q.clip(0)
    policy = tfagents_lite.load_policy(run)
    policy(observation)
    np.testing.assert_allclose(policy.outputs["q_values"], q, rtol=1e-5)
    assert (saved(run)["weights/target/q/0"] == arrays["action_q_func/q_vals/weights"]).all()
    assert train("dqn", None, run, total_steps=200, eval_episodes=0).summary["updates"] > 100


def test_a_checkpoint_that_does_not_fit_leaves_nothing_behind(imported, tmp_path):
    old = imported.logdir.parent / "old"
    for agent, source, env, message in [
        ("unreal", old, "ALE/Pong-v5", "another network"),
        ("dqn", old, "CartPole-v1", "Is --agent right"),
        ("unreal", tmp_path, "lite/Maze-v0", "no TensorFlow checkpoint"),
    ]:
        with pytest.raises(UsageError, match=message):
            tfagents_lite.import_tf1(agent, source, env, tmp_path / "run")
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="already holds a run"):
        tfagents_lite.import_tf1("unreal", old, "lite/Maze-v0", imported)
