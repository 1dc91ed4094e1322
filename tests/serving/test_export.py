"""The export, as programs that know nothing of this package load it."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tfagents_lite
from tests import toys
from tests.helpers import assert_same, build, launch, saved, small, train
from tfagents_lite import UsageError
from tfagents_lite.core.lazy import tf
from tfagents_lite.core.spaces import narrowed
from tfagents_lite.ops.control import take
from tfagents_lite.saving import checkpoint
from tfagents_lite.saving.folder import RunFolder
from tfagents_lite.settings.resolving import stored_job


@pytest.fixture(scope="module")
def exported(maze_run, tmp_path_factory):
    return tfagents_lite.export(
        maze_run, checkpoint="latest", litert=True, output=tmp_path_factory.mktemp("served")
    )


@pytest.fixture(scope="module")
def trainers(maze_run):
    """Inputs from the middle of seven episodes, and what the trainer's own policy makes of them."""
    parts = build("unreal", "lite/Maze-v0", num_envs=7, unroll_length=9)
    checkpoint.assign(
        {k: v for k, v in parts.variables.items() if k.startswith("weights")},
        saved(maze_run),
    )
    unroll = parts.collect()
    step, state = take((unroll.steps, unroll.states), -1)
    action, outputs, _ = parts.agent.policy(step, state, None)
    state = np.hstack([state, step.action.numpy()[:, None]]).astype("f4")
    inputs = {
        "observation": step.observation["observation"].numpy(),
        "reward": step.reward.numpy(),
        "state": state,
    }
    return inputs, {name: x.numpy() for name, x in (outputs | {"action": action}).items()}


@pytest.mark.parametrize("batch", [1, 7])
@pytest.mark.thorough
def test_saved_model_cli_gives_the_trainers_actions(exported, trainers, batch, tmp_path):
    inputs, expected = ({name: x[:batch] for name, x in side.items()} for side in trainers)
    np.savez(tmp_path / "in.npz", **inputs)
    command = [
        sys.executable,
        "-m",
        "tensorflow.python.tools.saved_model_cli",
        "run",
        f"--dir={exported}",
    ]
    command += ["--tag_set=serve", "--signature_def=serving_default", "--outdir=."]
    command += ["--inputs=" + ";".join(f"{name}=in.npz[{name}]" for name in inputs)]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert_same({name: np.load(tmp_path / f"{name}.npy") for name in expected}, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 7])
def test_litert_gives_the_trainers_actions(exported, trainers, batch):
    inputs, expected = ({name: x[:batch] for name, x in side.items()} for side in trainers)
    outputs = Interpreter(str(exported / "policy.tflite")).get_signature_runner()(**inputs)
    assert_same({name: outputs[name] for name in expected}, expected, atol=1e-5)


def test_the_export_holds_no_xla_or_python_op(exported):
    model = SavedModel.FromString((exported / "saved_model.pb").read_bytes())
    text = str(model.meta_graphs[0].graph_def)
    assert set(model.meta_graphs[0].signature_def) >= {"serving_default", "sample"}
    assert not [word for word in ("_XlaMustCompile", "PyFunc", "Cudnn") if word in text]


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "box"), [("ppo", False), ("drqn", False), ("sac", True)])
@pytest.mark.cases_in_ci("ppo", "drqn")
def test_litert_takes_every_kind_of_observation(agent, box, tmp_path):
    options = dict(env_kwargs={"box": box}, hidden_sizes=(4,), total_steps=0, eager=True)
    run = train(
        agent,
        "tests.toys:Everything",
        tmp_path,
        **options | ({} if agent == "ppo" else {"replay_capacity": 999}),
    )
    path = tfagents_lite.export(run, litert=True)
    observation, _ = tfagents_lite.make_env(run).reset(seed=0)
    policy, fields = (
        tfagents_lite.load_policy(path),
        stored_job(RunFolder(run)).spaces.fields,
    )
    policy(observation)
    inputs = {f.name: np.asarray(f.read(observation, {}), narrowed(f.dtype))[None] for f in fields}
    if "state" in policy.outputs:
        inputs |= {
            "reward": np.zeros(1, "f4"),
            "state": np.zeros_like(policy.outputs["state"])[None],
        }
    outputs = Interpreter(str(path / "policy.tflite")).get_signature_runner()(**inputs)
    assert path.name == "2"
    assert_same({name: x[0] for name, x in outputs.items()}, policy.outputs, atol=1e-4)


def test_a_loaded_policy_keeps_its_state_until_reset(maze_run):
    policy, env = tfagents_lite.load_policy(maze_run), tfagents_lite.make_env(maze_run)
    with pytest.raises(tfagents_lite.UsageError, match="pass only the first"):
        policy(env.reset())
    observation, values = env.reset(seed=0)[0], []
    for fresh in (True, False, True):
        if fresh:
            policy.reset()
        assert policy(observation) in env.action_space
        values.append(policy.outputs["value"])
    assert values[0] == values[2] != values[1]
    policy.reset()
    assert policy(np.stack([observation] * 3)).shape == (3,)
    with pytest.raises(UsageError, match=r"with shape \(84, 84, 3\)"):
        policy(np.zeros((210, 160, 3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"far": [1000, np.nan]}, r"observation_far\[1\] is nan"),
        ({"far": [1e300, 0]}, r"observation_far\[0\] is 1e\+300"),
        ({"image": np.full((2, 36, 36), 0.5)}, r"observation_image\[0, 0, 0\] is 0.5.* uint8"),
        ({"pair": {"inner": (5, [0, 1]), "dice": [0, 6]}}, r"observation_pair_dice\[1\] is 6"),
    ],
)
def test_a_policy_names_the_entry_that_it_would_misread(change, message, everything_policy):
    observation = toys.Everything().reset(seed=0)[0]
    assert everything_policy(observation) in toys.Everything().action_space
    with pytest.raises(UsageError, match=message):
        everything_policy(observation | change)


@pytest.fixture(scope="module")
def everything_policy(tmp_path_factory):
    agent = small("DQN", "tests.toys:Everything")
    return tfagents_lite.load_policy(agent.export(tmp_path_factory.mktemp("export")))


class Camera(toys.Toy):
    observation_space = spaces.Dict(
        depth=spaces.Box(0, 65535, (3,), np.uint16),
        speed=spaces.Box(-1, 1, (2,), np.float16),
        action_mask=spaces.Box(0, 1, (2,), bool),
    )
    action_space = spaces.Discrete(2)

    def observe(self):
        return {"depth": [9, 40_000, 1], "speed": [0.5, -1], "action_mask": np.array([False, True])}


def test_what_json_cannot_carry_gets_a_signature_in_plain_numbers(tmp_path, exported):
    path = small("PPO", Camera).export(tmp_path)
    model, policy = tf.saved_model.load(str(path)), tfagents_lite.load_policy(path)
    request = {f"observation_{k}": tf.constant([x]) for k, x in Camera().observe().items()}
    request["observation_action_mask"] = tf.constant([[0, 1]])
    assert policy(Camera().observe()) == 1
    assert_same({k: x[0] for k, x in model.signatures["json"](**request).items()}, policy.outputs)
    assert model.signatures["json_sample"](**request, seed=tf.constant([1, 2]))["action"] == 1
    assert "json" not in tf.saved_model.load(str(exported)).signatures


@pytest.mark.thorough
def test_the_same_run_gives_the_same_bytes(maze_run, tmp_path):
    run = f"--logdir={maze_run.logdir}"
    for process in [launch("export", run, f"--output={tmp_path / x}") for x in "ab"]:
        assert process.communicate()[1] == ""
    first, second = (
        {p.name: p.read_bytes() for p in (tmp_path / x).rglob("*") if p.is_file()} for x in "ab"
    )
    assert {name for name in first if first[name] != second[name]} <= {"fingerprint.pb"}
