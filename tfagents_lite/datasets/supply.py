"""A run's dataset, which is read once, when it is first needed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from tfagents_lite.core.config import DatasetConfig
from tfagents_lite.core.errors import UsageError
from tfagents_lite.core.run_config import COST
from tfagents_lite.core.spaces import Spaces
from tfagents_lite.core.types import COSTS
from tfagents_lite.datasets.columns import PROPENSITY, spelt
from tfagents_lite.datasets.dataset import Dataset, read

USE_BANDIT = "train_bandit is made for such logs, and learns far more from them."


def reads_one_step(is_bandit: bool, columns: Mapping[str, Any] | None) -> bool | None:
    """Returns the `one_step` that an agent's logs are read with. For all but a bandit, a propensity
    column counts only if the user names it."""
    return True if is_bandit else None if PROPENSITY in map(spelt, columns or ()) else False


class Supply:
    """Loads a run's dataset, and checks it against the run's fingerprint.

    Args:
        objects: The dataset and the two spaces, by option name, if given as Python objects.
        kinds: The kinds of action space that the agent supports.
    """

    def __init__(
        self, objects: Mapping[str, Any], kinds: Collection[str] = (), needs_reward: bool = True
    ) -> None:
        names = ("dataset", "observation_space", "action_space")
        self._objects = {name: objects[name] for name in names if name in objects}
        self._kinds, self._needs_reward = kinds, needs_reward
        self._whole: Dataset | None = None

    def whole(self, config: DatasetConfig, spaces: Spaces | None) -> Dataset:
        """Returns the whole dataset. Without `spaces`, the spaces come from the options, or else
        from the dataset, or else are inferred."""
        if self._whole is None:
            given = vars(config) | self._objects
            if isinstance(source := given["dataset"], str) and source[:1] in "<":
                raise UsageError(
                    f"This run's dataset was {source}, in Python. Pass it again as dataset=."
                    if source
                    else "This agent learns from logs. Name them with --dataset=FILE."
                )
            asked = () if spaces else (given["observation_space"], given["action_space"])
            columns = config.columns
            if config.limits and not given.get("cost_function"):
                columns = {COST: list(config.limits)} | columns
            self._whole = read(
                source, columns, spaces, *asked, kinds=self._kinds,
                needs_reward=self._needs_reward, readings=config.readings, trust=config.trust,
                one_step=reads_one_step(config.one_step, columns),
            )  # fmt: skip
            self._objects = {}
            _check_costs(self._whole, config)
            if config.warns_of_one_step_logs:
                self._whole.warn_if_rows_look_separate(USE_BANDIT, unless_read_so=False)
        if config.fingerprint not in ("", now := self._whole.fingerprint):
            raise UsageError(
                f"--dataset={config.dataset} has changed: this run began with "
                f"{config.fingerprint}, and there are now {now}. Restore it, or use another "
                "--logdir; --init_from starts that from this run's weights."
            )
        return self._whole

    def parts(self, config: DatasetConfig, spaces: Spaces) -> tuple[Dataset, Dataset]:
        """Returns the training part and the held-out part of the dataset."""
        return self.whole(config, spaces).split(config.validation_split)


def _check_costs(data: Dataset, config: DatasetConfig) -> None:
    """Refuses logs that do not have one column for each limited cost."""
    logged = data.stream.observation.get(COSTS)
    count, names = 0 if logged is None else logged.shape[1], list(config.limits)
    if names and count != len(names) and (count or not vars(config).get("cost_function")):
        raise UsageError(
            f"--cost_limit limits {', '.join(names)}, and {data.name} was read with {count} "
            f"columns of costs. Name them, in that order, with columns={{'cost': {names}}}."
        )
