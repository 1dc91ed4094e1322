import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import tfagents_lite as tl
from tests.agents.test_contract import OFFLINE, ROWS, options
from tests.helpers import assert_same, small
from tfagents_lite.core.lazy import keras, tf
from tfagents_lite.serving import onnx_model
from tfagents_lite.settings import registry

# Fails if anything imports TensorFlow.
CLIENT = """
import sys
sys.modules["tensorflow"] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
names = [output.name for output in session.get_outputs()]
for batch in (1, 7):
    inputs = {name: x[:batch] for name, x in np.load("inputs.npz").items()}
    np.savez(f"{batch}.npz", **dict(zip(names, session.run(None, inputs))))
"""


def trained(name, folder):
    given = options(name, "tests.toys:Everything") | dict(eager=True)
    given.pop("actors", None)
    if name in OFFLINE:
        env = {key: given[key] for key in ("env", "env_kwargs")}
        logged = tl.agents.PPO(**env, eager=True).predict
        given["dataset"] = tl.record(logged, folder / "logs.npz", episodes=8, **env)
    agent = registry.find(name)(**given)
    agent.fit(2 if name in OFFLINE else 24, verbose=0, eval_episodes=0)
    return agent


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        name if name == "ppo" else pytest.param(name, marks=pytest.mark.slow)
        for name in ROWS | OFFLINE
        if name not in ("vae", "mpc")  # tests/planning converts a planner, which takes no pictures.
    ],
)
@pytest.mark.cases_in_ci("ppo", "sac")
def test_onnx_runtime_gives_the_saved_models_outputs(name, tmp_path):
    agent = trained(name, tmp_path)
    path = agent.export(tmp_path / "served", onnx=True)
    model, random = tf.saved_model.load(str(path)), np.random.default_rng(0)
    signature = model.signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    inputs = {
        k: random.random([7, *(n or 11 for n in x.shape[1:])], "f4") for k, x in specs.items()
    }
    if name != "pixel_a3c":
        env = tl.make_env(agent.save(tmp_path / "saved"))
        seen = [env.reset(seed=seed)[0] for seed in range(7)]
        inputs |= {
            f.name: np.array([f.read(x, {}) for x in seen], specs[f.name].dtype.name)
            for f in agent.spaces.fields
        }
    np.savez(tmp_path / "inputs.npz", **inputs)
    subprocess.run([sys.executable, "-c", CLIENT, path / "policy.onnx"], cwd=tmp_path, check=True)
    for batch in (1, 7):
        outputs = signature(**{k: tf.constant(x[:batch]) for k, x in inputs.items()})
        expected = {onnx_model.output_name(k, specs): x for k, x in outputs.items()}
        assert_same(dict(np.load(tmp_path / f"{batch}.npz")), expected, atol=1e-4, rtol=1e-6)


def test_an_op_that_onnx_lacks_is_named_and_nothing_is_written(tmp_path):
    class Odd(keras.layers.Layer):
        def call(self, x):
            return tf.math.digamma(2 + x * x)

    agent = small("DQN", network=keras.Sequential([keras.layers.Dense(4), Odd()]))
    with pytest.raises(tl.UsageError, match=r"(?s)ONNX cannot run.*Digamma.*without --onnx"):
        agent.export(tmp_path, onnx=True)
    assert not list(tmp_path.iterdir())


def test_a_model_that_computes_something_else_is_refused(tmp_path, monkeypatch):
    run = onnxruntime.InferenceSession.run
    monkeypatch.setattr(onnxruntime.InferenceSession, "run", lambda *a: [x * 1.01 for x in run(*a)])
    with pytest.raises(tl.UsageError, match="is not the SavedModel's"):
        small("DQN", "CartPole-v1").export(tmp_path, onnx=True)
