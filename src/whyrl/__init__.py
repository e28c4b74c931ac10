"""Train reinforcement-learning agents, fast, in runs that resume exactly.

The public interface is the names in `__all__`, and `whyrl.algorithm_api` for writing an algorithm. Each name
is imported on first use, because PyTorch takes seconds to import and `whyrl --help` should not.
"""

import importlib

from whyrl.core.version import __version__
from whyrl.system.caches import redirect_caches

# Not imported from `typing`: under `python -m whyrl`, a typing.py in the current folder would be found first.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from whyrl.agents.alphazero.settings import AlphaZeroSettings
    from whyrl.agents.attention_dqn.settings import AttentionDQNSettings
    from whyrl.agents.causal_ppo.settings import CausalPPOSettings
    from whyrl.agents.dqn.settings import DQNSettings
    from whyrl.agents.muzero.settings import MuZeroSettings
    from whyrl.agents.offline.settings import BCSettings, IQLSettings
    from whyrl.agents.ppo.settings import PPOSettings
    from whyrl.agents.sac.settings import SACSettings
    from whyrl.analysis.discovery.pipeline import Discovery, discover
    from whyrl.audits.api import Audit, audit
    from whyrl.core.errors import InputError, RunError
    from whyrl.core.variables import Variables
    from whyrl.evaluation.api import Evaluation, evaluate
    from whyrl.evaluation.offline.result import LogEvaluation
    from whyrl.evaluation.recording import Recording, record
    from whyrl.explanations.api import Explanation, explain
    from whyrl.exporting.onnx_export import export
    from whyrl.runs.trained_agent import TrainedAgent, load
    from whyrl.training.launch.resume import resume
    from whyrl.training.launch.train import train
    from whyrl.training.result import Interrupted, Run

__all__ = [
    "AlphaZeroSettings",
    "AttentionDQNSettings",
    "Audit",
    "BCSettings",
    "CausalPPOSettings",
    "DQNSettings",
    "Discovery",
    "Evaluation",
    "Explanation",
    "IQLSettings",
    "InputError",
    "Interrupted",
    "LogEvaluation",
    "MuZeroSettings",
    "PPOSettings",
    "Recording",
    "Run",
    "RunError",
    "SACSettings",
    "TrainedAgent",
    "Variables",
    "__version__",
    "audit",
    "discover",
    "evaluate",
    "explain",
    "export",
    "load",
    "record",
    "resume",
    "train",
]

_NAMES_BY_MODULE = {
    "agents.alphazero.settings": ("AlphaZeroSettings",),
    "agents.attention_dqn.settings": ("AttentionDQNSettings",),
    "agents.causal_ppo.settings": ("CausalPPOSettings",),
    "agents.dqn.settings": ("DQNSettings",),
    "agents.muzero.settings": ("MuZeroSettings",),
    "agents.ppo.settings": ("PPOSettings",),
    "agents.sac.settings": ("SACSettings",),
    "core.errors": ("InputError", "RunError"),
    "core.variables": ("Variables",),
    "analysis.discovery.pipeline": ("Discovery", "discover"),
    "audits.api": ("Audit", "audit"),
    "explanations.api": ("Explanation", "explain"),
    "exporting.onnx_export": ("export",),
    "runs.trained_agent": ("TrainedAgent", "load"),
    "evaluation.api": ("Evaluation", "evaluate"),
    "agents.offline.settings": ("BCSettings", "IQLSettings"),
    "evaluation.offline.result": ("LogEvaluation",),
    "evaluation.recording": ("Recording", "record"),
    "training.result": ("Interrupted", "Run"),
    "training.launch.resume": ("resume",),
    "training.launch.train": ("train",),
}

redirect_caches()  # Numba looks for its cache as soon as a kernel's module is imported.

if not TYPE_CHECKING:  # A type checker that saw this would accept any misspelt name.

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"whyrl.{module}"), name)
        raise AttributeError(f"module 'whyrl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
