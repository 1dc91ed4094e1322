"""In a real Jupyter kernel."""

import re
from xml.etree import ElementTree

import jupyter_client
import pytest

from tfagents_lite.monitoring import notebooks

DEFINITIONS = """
import gymnasium as gym, keras, numpy as np, tfagents_lite as tl

class Guess(gym.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.random(1, np.float32)
        return self.x, {}

    def step(self, action):
        return self.x, float(action == (self.x[0] > 0.5)), True, False, {}

    def render(self):
        return np.full((8, 8, 3), 255 * self.x[0], np.uint8)

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

class Mine(tl.agents.A2C):
    pass

def model():
    return keras.Sequential([keras.layers.Dense(8, "tanh"), Doubled()])

agent = Mine(Guess, network=model(), env_workers=2, learning_rate=0.01, total_steps=10**8,
             log_every=500, eval_every=0)
"""


@pytest.fixture
def cell(tmp_path):
    kernel, client = jupyter_client.manager.start_new_kernel(cwd=str(tmp_path))

    def run(code, interrupt_at=None):
        outputs, waiting = [], [interrupt_at] * bool(interrupt_at)

        def hear(message):
            outputs.append(message["content"] | {"kind": message["msg_type"]})
            if waiting and waiting[0] in str(outputs[-1]):
                waiting.clear()
                kernel.interrupt_kernel()

        reply = client.execute_interactive(code, output_hook=hear, timeout=240)["content"]
        assert interrupt_at or reply["status"] == "ok", "\n".join(reply["traceback"])
        return outputs

    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


def of_kind(outputs, kind):
    return [output for output in outputs if output["kind"] == kind]


def page(outputs):
    return [x["data"]["text/html"] for x in outputs if "data" in x][-1]


@pytest.mark.slow
def test_a_cells_own_agent_trains_with_workers_is_interrupted_goes_on_and_plots(cell):
    cell(DEFINITIONS)
    outputs = cell("agent.fit()", interrupt_at="<polyline")
    (line,) = of_kind(outputs, "error")[0]["traceback"]
    assert re.fullmatch(r"Stopped at step [\d,]+\. Another fit\(\) goes on from there\.", line)

    outputs = cell("before = agent.steps; agent.fit(4000); assert agent.steps >= before + 4000")
    assert len(of_kind(outputs, "display_data")) == 1 and "<progress" in page(outputs)
    assert page(outputs).count("<polyline") == 2
    assert "\r" not in "".join(x["text"] for x in of_kind(outputs, "stream"))
    shown = page(cell("agent.evaluate(episodes=200, gif='guess.gif')"))
    assert "data:image/gif" in shown and float(re.search(r"return ([\d.]+)", shown)[1]) > 0.8

    options = "Mine, Guess, total_steps=200, compile='graph', network=model()"
    cell(f"swept = tl.sweep({options}, logdir='sweep'); assert swept.trials[0].score > 0")
    assert "<polyline" in page(cell(f"tl.train({options}, logdir='sweep/x', progress=False)"))


def test_a_curve_spans_its_axes_and_skips_what_was_not_measured():
    rows = [{"step": 0, "episode/return": -5.0}, {"step": 50, "episode/return": float("nan")}]
    drawn = ElementTree.fromstring(notebooks.curve([*rows, {"step": 100, "episode/return": 7.0}]))
    assert drawn.find("svg/polyline").get("points").split()[1:] == ["70.0,180.0", "510.0,24.0"]
    assert "loss" in notebooks.curve([{"step": 1, "loss/total": 2.0}])
    assert notebooks.curve([]) == "" and "<b>" not in notebooks.text("<b>")
