"""Two futures side by side: the gap between their returns, how sure it is, and where they part."""

from typing import Any

import numpy as np

from whyrl.core.student import errors_for
from whyrl.explanations.context import ExplainContext
from whyrl.explanations.world_model.rollouts import Futures

RIGHT, WRONG, LEVEL, UNSURE = "right", "wrong", "no difference", "cannot tell"
_ERRORS = 1.645  # standard errors on each side of a 90% interval
# What no number of futures averages out, as tuned on LunarLander: a share of the noise is a hidden state that
# stays as it is, such as the terrain; and all members get a share of the gap wrong alike.
_HIDDEN, _COMMON_ERROR = 0.15, 0.1
# Left out on each side without chance. Noise that is drawn anew at every step spreads the futures too far: on
# CartPole and Build-Marine, 0.1 gave intervals that held 99% of real gaps.
_TAIL = 0.27
# Of a forecast, as tuned on LunarLander: the reach of the interval in spreads among the members, and as
# a share of the gap, whose size is far less sure than its sign.
_MEMBERS_APART, _ROUGHNESS = 2.0, 0.8
_COMMON_DOUBT = 0.3  # of the mean disagreement. A few members can agree by luck.
_ROUNDING = 1e-9
_APART = 0.05  # spreads
_MOST_DRAWN = 3


def estimate(gaps: np.ndarray, *, has_chance: bool) -> tuple[float, float, float]:
    """The gap and its 90% interval, from paired futures [members, draws].

    Without chance, the model's noise is its own ignorance, and any one of the futures may be the real one.
    With chance, it is the mean that is asked for.
    """
    if not has_chance:
        typical = gaps[_is_typical(gaps)]
        low, high = typical.min(), typical.max()
        return float(typical.mean().clip(low, high)), float(low), float(high)
    mean, (members, draws) = gaps.mean(), gaps.shape
    noise = gaps.var(1, ddof=1).mean()
    disagreement = max(0.0, gaps.mean(1).var(ddof=1) - noise / draws) if members > 1 else 0.0
    wider = errors_for(0.9, max(members - 1, 1))  # The truth is as one more member beside only a few.
    shared = noise * (1 / gaps.size + _HIDDEN**2) + (_COMMON_ERROR * mean) ** 2
    reach = np.sqrt(wider**2 * disagreement * (1 + 1 / members) + _ERRORS**2 * shared)
    return float(mean), float(mean - reach), float(mean + reach)


def blend(gaps: np.ndarray) -> tuple[np.ndarray, tuple[float, float, float]]:
    """From [handovers, members]: the weight of each handover, and then the gap and its 90% interval.

    A handover counts for more where the members agree (Buckman et al. 2018).
    """
    doubt = gaps.var(1, ddof=1)
    weights = 1 / (doubt / (doubt.mean() or 1) + _COMMON_DOUBT)
    weights /= weights.sum()
    mean = weights @ gaps.mean(1)
    among_members, among_handovers = (weights @ gaps).var(ddof=1), weights @ (gaps.mean(1) - mean) ** 2
    reach = np.sqrt(_MEMBERS_APART**2 * among_members + among_handovers + (_ROUGHNESS * mean) ** 2)
    return weights, (float(mean), float(mean - reach), float(mean + reach))


def _is_typical(gaps: np.ndarray) -> np.ndarray:
    """The others are mostly futures that the model's noise threw off course, far enough to turn a mean."""
    ordered, left_out = np.sort(gaps, axis=None), int(_TAIL * gaps.size)
    return (ordered[left_out] <= gaps) & (gaps <= ordered[-1 - left_out])


def verdict_of(low: float, high: float, *, negligible: float) -> str:
    if max(-low, high) <= negligible:
        return LEVEL
    return RIGHT if low > 0 else WRONG if high < 0 else UNSURE


def compare(subject: ExplainContext, pair: Futures, *, has_chance: bool) -> dict[str, Any]:
    """Of the chosen branch and the other. Every gap is the first less the second."""
    blended = None
    if len(pair.valued):
        weights, blended = blend((pair.valued[:, :, 0] - pair.valued[:, :, 1]).sum(-1).mean(-1))
        pair = pair._replace(beyond=np.tensordot(weights, pair.valued, 1) - pair.within)
    returns = pair.returns
    gaps = returns[:, 0] - returns[:, 1]
    gaps[np.abs(gaps) <= _ROUNDING * np.abs(returns).max()] = 0
    gap, low, high = blended or estimate(gaps, has_chance=has_chance)
    counted = _is_typical(gaps) | has_chance | bool(blended)
    within, beyond = (
        (part[:, 0] - part[:, 1])[counted].mean(0).tolist() for part in (pair.within, pair.beyond)
    )
    names = [term.name for term in subject.variables.reward_terms]
    return {
        "return_gap": gap,
        "interval": [low, high],
        "beyond_horizon": sum(beyond),
        "terms": {name: {"within": a, "beyond": b} for name, a, b in zip(names, within, beyond, strict=True)},
        "returns": returns.swapaxes(1, 2)[counted].mean(0).tolist(),
        "ending": [
            {"share": float(ended.mean()), "after": float(np.median(steps[ended])) if ended.any() else None}
            for ended, steps in zip(pair.terminated.swapaxes(0, 1), pair.lengths.swapaxes(0, 1), strict=True)
        ],
    }


def courses(
    subject: ExplainContext, pair: Futures, spread: np.ndarray, relevant: list[int]
) -> dict[str, Any]:
    """Where the two part, and the median course of the states that differ most, the `relevant` first."""
    schema, states = subject.schema, len(subject.schema.state)
    inputs = np.moveaxis(pair.inputs, 2, 0).reshape(2, len(pair.inputs), -1, len(schema.inputs))
    going = ~np.isnan(inputs[..., 0])
    both = going.all(0)
    difference = np.where(both[..., None], inputs[0] - inputs[1], 0) / spread
    pairs = np.maximum(both.sum(1), 1)[:, None]
    apart = np.abs(difference[..., :states].sum(1) / pairs)  # [steps, states]
    differently = (np.abs(difference[..., states:]) > _APART).any(-1).sum(1) / pairs[:, 0] > 0.5
    parted = np.flatnonzero((apart > min(_APART, apart.max() / 2)).any(1))
    parting = None
    if len(parted):
        step = int(parted[0])
        place = int(apart[step].argmax())
        # A flag may differ in only a few of the pairs, and the median of all would hide that.
        values = _middle(inputs[:, step][:, difference[step, :, place] != 0, place].T)
        parting = {"step": step, "variable": schema.state[place].name}
        parting["values"] = [schema.state[place].to_json(value) for value in values]
    order = sorted(range(states), key=lambda place: (place not in relevant, -apart[:, place].max()))
    drawn = order[: min(_MOST_DRAWN, len(relevant) or _MOST_DRAWN)]
    lasting = [int((branch.mean(1) >= 0.5).sum()) for branch in going]
    lines = [_middle(branch[:steps].swapaxes(0, 1)) for branch, steps in zip(inputs, lasting, strict=True)]
    futures = {schema.state[place].name: [line[:, place].tolist() for line in lines] for place in drawn}
    longest = np.quantile(pair.lengths.swapaxes(0, 1).reshape(2, -1), 0.9, axis=1).astype(int)
    earned = np.pad(pair.paid.cumsum(0), ((1, 0), (0, 0)))
    return {
        "parting": parting,
        "acts_otherwise": next((int(step) for step in np.flatnonzero(differently) if step), None),
        "futures": futures,
        "earned": [earned[: steps + 1, branch].tolist() for branch, steps in enumerate(longest)],
    }


def _middle(values: np.ndarray) -> np.ndarray:
    """Over the first axis, the median of those that are not NaN. It is one of them, so a choice stays one."""
    place = (np.count_nonzero(~np.isnan(values), axis=0) - 1) // 2
    return np.take_along_axis(np.sort(values, axis=0), place[None], 0)[0]
