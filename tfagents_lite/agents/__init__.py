"""One class for each algorithm. A class's keywords are the flags of its train command."""

from tfagents_lite.core.imports import lazy_attributes
from tfagents_lite.settings.registry import BUILT_IN

_MODULES = {name: module for module, name in BUILT_IN.values()} | {
    "ActorCritic": f"{__name__}.actor_critic",
    "OfflineAgent": f"{__name__}.offline",
    "OffPolicyAgent": f"{__name__}.off_policy",
}
__all__ = sorted(_MODULES)
__getattr__ = lazy_attributes(__name__, _MODULES)


def __dir__() -> list[str]:
    return __all__
