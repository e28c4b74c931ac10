"""`whyrl.explain`: one decision of an agent, or of any function from an observation to an action."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TextIO

from whyrl.explanations.render.text import as_text
from whyrl.explanations.session import ExplainSession
from whyrl.runs.players import PlayerLike


@dataclass(frozen=True)
class Explanation:
    """What `whyrl.explain` returns. Printed, it is the answer in sentences.

    `chain` holds nodes with a `variable` and a `step`, counted from the decision, and `links` join them by
    their places. `return_gap` (chosen less alternative), its 90% `interval` and the `verdict` are None unless
    an alternative was asked about. `data` is all that `whyrl explain --json` gives.
    """

    step: int
    action: Any
    chain: list[dict[str, Any]] = field(repr=False)
    links: list[dict[str, Any]] = field(repr=False)
    return_gap: float | None
    interval: list[float] | None
    verdict: str | None
    data: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        return as_text(self.data["sentences"])


def explain(
    agent: PlayerLike,
    env: str | Callable[..., Any] | None = None,
    *,
    step: int | None = None,
    why_not: Any = None,
    horizon: int = 5,
    threshold: float = 0.1,
    rewards: Sequence[str] = (),
    minimal: bool = False,
    verify: bool = False,
    moments: bool = False,
    seed: int = 0,
    moves: str | None = None,
    html: str | os.PathLike[str] | None = None,
    picture: str | os.PathLike[str] | None = None,
    env_args: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    refit: bool = False,
    allow_import: bool = False,
    progress: bool | TextIO = True,
) -> Explanation:
    """Plays the episode of this `seed`, and explains one `step` of it: by default the most decisive.

    `agent` is a run, a policy file, a loaded agent, or a function from an observation to an action, which
    needs an `env`. `why_not` is another action: a member of the space, its name, or a dict of some of its
    variables. The first call fits a world model, which is kept beside the agent, or for as long as the
    function lives. The other arguments are the flags of `whyrl explain`, and `whyrl list explain` shows the
    `settings`.
    """
    inquiry = ExplainSession(
        agent,
        env,
        question={
            "horizon": horizon,
            "threshold": threshold,
            "rewards": rewards,
            "minimal": minimal,
            "seed": seed,
        },
        step=step,
        why_not=why_not,
        moves=moves,
        html=html,
        picture=picture,
        env_args=env_args or {},
        settings=settings or {},
        refit=refit,
        allow_import=allow_import,
        progress=progress,
    )
    data = inquiry.answer(step, why_not, verify=verify, moments=moments)
    compared = data.get("return_gap"), data.get("interval"), data.get("verdict")
    return Explanation(data["step"], data["action"], data["chain"], data["links"], *compared, data)
