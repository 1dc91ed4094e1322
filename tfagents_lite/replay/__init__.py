"""The replay buffer, and the samplers that draw from it."""

from tfagents_lite.core.config import ReplayConfig
from tfagents_lite.replay.buffer import Position, ReplayBuffer
from tfagents_lite.replay.prioritized import PrioritizedSampler
from tfagents_lite.replay.samplers import uniform

__all__ = ["Position", "PrioritizedSampler", "ReplayBuffer", "ReplayConfig", "uniform"]
