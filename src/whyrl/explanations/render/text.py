"""An answer in words, under headings. It says nothing that the answer's data does not hold."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from whyrl.explanations.explainer import Answer
from whyrl.explanations.world_model.comparison import LEVEL, RIGHT, UNSURE, WRONG

Sections = dict[str, list[str]]
DECISION, WHY, WHY_NOT, VERIFIED = "decision", "why", "why not", "verified"
LOOKED_AT, MOMENTS, TRUST = "what it looked at", "decisive moments", "trust"
HINDSIGHT = (
    "Chance had already decided something that the agent could not see, and whyrl cannot draw it again. "
    "The result is hindsight, and cannot tell which action was the better choice."
)
_MOST_NAMED = 4
_MINOR = 0.05  # of the largest
_VERDICTS = {
    RIGHT: "The agent was right",
    WRONG: "The agent was wrong",
    LEVEL: "It makes no difference",
    UNSURE: "The {} cannot tell",
}


def as_text(sections: Sections) -> str:
    lines = list(sections[DECISION])
    for heading, said in sections.items():
        if heading != DECISION and said:
            lines += ["", heading.capitalize(), *(f"  {sentence}" for sentence in said)]
    return "\n".join(lines)


def of_solo(answer: Answer) -> Sections:
    answer = with_quoted_actions(answer)
    sections = {
        DECISION: [f"At step {answer['step']}, the agent chose {answer['action_name']}."],
        WHY: _why(answer),
    }
    if "why_not" in answer:
        sections[WHY_NOT] = _why_not(answer)
    if "verified" in answer:
        sections[VERIFIED] = _verified(answer, answer["verified"])
    in_chain = [
        node["variable"] + "'" * (node["kind"] == "state") for node in answer["chain"] if node["step"]
    ]
    return sections | {LOOKED_AT: _looked_at(answer), TRUST: of_trust(answer["trust"], in_chain)}


def of_board(answer: Answer) -> Sections:
    answer = with_quoted_actions(answer)
    seat, chosen = answer["seat"], answer["action_name"]
    played = f" In this game, {answer['played']} was played." * (answer["played"] != chosen)

    def course(line: Answer) -> str:
        value, moves = line["value"], ", then ".join(line["moves"])
        if line["ends"]:
            return f"{moves}, and " + (
                "it is a draw" if not value else f"{seat} {'wins' if value > 0 else 'loses'}"
            )
        return f"{moves}, which it values at {value:+.2f} for {seat}"

    sections = {
        DECISION: [f"At step {answer['step']}, the agent chose {chosen} for {seat}.{played}"],
        WHY: [f"It expects {course(answer['line'])}."],
    }
    if "why_not" in answer:
        verdict = of_verdict(answer, "is worth", "range", judge="search")
        refutes = answer["verdict"] == RIGHT and answer["refutation"]
        reply = [f"The reply {answer['refutation']} refutes {answer['why_not']}."] * bool(refutes)
        sections[WHY_NOT] = [
            verdict,
            *of_doubt(answer),
            *reply,
            f"Instead it would expect {course(answer['other_line'])}.",
        ]
    if (real := answer.get("verified")) and real["doubt"]:
        sections[VERIFIED] = of_doubt(real)
    elif real:
        results = (
            f"{chosen} gives {seat} {real['returns'][0]:+g}, and {answer['why_not']} {real['returns'][1]:+g}"
        )
        sections[VERIFIED] = [
            f"Predicted gap {number(answer['return_gap'])}, actual {number(real['return_gap'])}.",
            f"Played to the end by the agent, {results}.",
        ]
    trust = ["These are the agent's own beliefs, where a win is 1. They are as good as its play."]
    return sections | {LOOKED_AT: of_preferences(answer["preferences"]), TRUST: trust}


def of_moments(moments: Sequence[dict[str, float]], claim: str = "One action moves the return") -> list[str]:
    if not moments:
        return ["At no step is one action alone known to change the return."]
    steps = (f"step {moment['step']} ({number(moment['stakes'])})" for moment in moments)
    return [f"{claim} most at {_joined(steps)}."]


def of_unfinished(steps: int, gamma: float) -> str:
    return (
        f"The futures had not ended after {steps:,} steps, and with a discount of {gamma} the rest still "
        "counts, so the gap is of those steps alone. Set a lower gamma, or max_episode_steps."
    )


def of_doubt(answer: Answer) -> list[str]:
    return [answer["doubt"]] if answer.get("doubt") else []


def of_trust(trust: Answer, outputs: Sequence[str]) -> list[str]:
    """It names the least well predicted of these `outputs`."""
    held_out = trust["held_out"].items()
    errors = {name: row["error"] / row["baseline"] for name, row in held_out if row["baseline"]}
    named = sorted([name for name in errors if name in outputs] or errors, key=lambda name: -errors[name])
    said = f"The model learned from {trust['model_steps']:,} steps."
    if shares := [f"{_share(errors[name])} for " + name.removesuffix("'") for name in named[:_MOST_NAMED]]:
        said += f" On held-out ones, its error as a share of a blind guess's is {_joined(shares)}."
    return [said, *(f"Warning: {caution}" for caution in trust["cautions"])]


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0.0:.3g}"


def shown(value: Any) -> str:
    return (
        value if isinstance(value, str) else str(value).lower() if isinstance(value, bool) else number(value)
    )


def _why(answer: Answer) -> list[str]:
    nodes, links, chosen, rival = (
        answer["chain"],
        answer["links"],
        answer["action_name"],
        answer["rather_than"],
    )
    if rival is None:
        return ["It was the only legal action."]
    if not answer["trust"]["has_learned"]:
        return ["The model cannot tell."]
    within = f"within {_steps(answer['horizon'])}"
    if not links:
        return [f"Beside {rival}, the model sees {chosen} change nothing {within} that leads to a reward."]
    causes: dict[str, dict[str, float]] = {}
    for link in links:
        parent, child = nodes[link["from"]], nodes[link["to"]]
        if parent["step"] and parent["variable"] != child["variable"]:
            sources = causes.setdefault(child["variable"], {})
            sources[parent["variable"]] = sources.get(parent["variable"], 0) + abs(link["effect"] or 0)

    def through(name: str) -> str:
        return _joined(sorted(causes[name], key=lambda source: -causes[name][source])[:_MOST_NAMED])

    changed = [node for node in nodes if node["step"] and node["kind"] in ("state", "outcome")]
    heads = [node for node in changed if node["step"] == 1]
    said = [f"Rather than {rival}, {chosen} leaves {_joined(map(_change, heads))}."] * bool(heads)
    names = {node["variable"] for node in heads}
    grounds = [
        node
        for node in nodes
        if node["kind"] == "state" and not node["step"] and node["variable"] not in names
    ]
    if grounds:
        said.append(
            f"That rests on {_joined(f'''{n['variable']} being {shown(n['value'])}''' for n in grounds)}."
        )
    for name, node in {node["variable"]: node for node in changed if node["variable"] not in names}.items():
        if name in causes:
            said.append(f"Through {through(name)}, that leaves {_change(node)} after {_steps(node['step'])}.")
    targets = [node for node in nodes if node["kind"] in ("reward", "ending")]
    for name, kind in {node["variable"]: node["kind"] for node in targets}.items():
        gain = sum(node["value"] - node["otherwise"] for node in targets if node["variable"] == name)
        way = f"Through {through(name)}," if name in causes else f"Beside {rival},"
        if name in causes and not gain:
            what = "Whether the episode ends" if kind == "ending" else f'The reward "{name}"'
            said.append(f"{what} depends on {through(name)}, but does not change {within}.")
        elif kind == "ending":
            odds = f"{_share(min(abs(gain), 1))} {'more' if gain > 0 else 'less'}"
            said.append(f"{way} the episode is {odds} likely to end {within}, if later actions stay.")
        else:
            said.append(f'{way} "{name}" pays {_more(gain)} {within}.')
    return said + [f"No reward is reached {within}. A longer horizon may show one."] * (not targets)


def _why_not(answer: Answer) -> list[str]:
    chosen, other = answer["action_name"], answer["why_not"]
    if chosen == other:
        return [f"{other} is what the agent chose."]
    if not answer["trust"]["has_learned"]:
        return [f"The model cannot tell {chosen} from {other}."]
    said = [of_verdict(answer, "earns", "90% interval"), *of_doubt(answer)]
    if parting := answer["parting"]:
        ours, theirs = map(shown, parting["values"])
        again = answer["acts_otherwise"]
        later = f" After {_steps(again)}, the agent acts differently in them." if again else ""
        said.append(
            f"The futures part after {_steps(parting['step'])}: "
            f"{parting['variable']} is {ours}, not {theirs}.{later}"
        )
    if any(ending["share"] for ending in answer["ending"]):
        said.append(f"The episode {_endings(answer['ending'], chosen, other)}.")
    gaps = {name: term["within"] + term["beyond"] for name, term in answer["terms"].items()}
    if len(gaps) > 1 and (largest := max(map(abs, gaps.values()))):
        ranked = sorted(gaps, key=lambda name: -abs(gaps[name]))
        parts = (f"{name} {_signed(gaps[name])}" for name in ranked if abs(gaps[name]) >= _MINOR * largest)
        said.append(f"By reward: {', '.join(parts)}.")
    beyond = answer["beyond_horizon"]
    if beyond:
        within = _signed(sum(term["within"] for term in answer["terms"].values()))
        said.append(
            f"Of the gap, {within} comes within {_steps(answer['horizon'])}, and {_signed(beyond)} beyond."
        )
    return said


def of_verdict(answer: Answer, verb: str, interval: str, *, judge: str = "model") -> str:
    gap, (low, high), chosen, other = (
        answer[key] for key in ("return_gap", "interval", "action_name", "why_not")
    )
    amount = f"{_more(gap)} than" if gap else "the same as"
    between = f"{interval} {number(low)} to {number(high)}"
    return f"{_VERDICTS[answer['verdict']].format(judge)}: {chosen} {verb} {amount} {other} ({between})."


def _endings(endings: Sequence[Answer], chosen: str, other: str) -> str:
    def one(ending: Answer) -> str:
        if not ending["share"]:
            return "goes on"
        sometimes = f" in {_share(ending['share'])} of futures" * (ending["share"] < 1)
        return f"ends after {_steps(round(ending['after']))}{sometimes}"

    ours, theirs = map(one, endings)
    return f"{ours} either way" if ours == theirs else f"{ours} with {chosen}, and {theirs} with {other}"


def _verified(answer: Answer, real: Answer) -> list[str]:
    (low, high), gap, pairs = answer["interval"], real["return_gap"], real["pairs"]
    spread = f" (over {pairs} pairs; 90% interval {' to '.join(map(number, real['interval']))})" * (pairs > 1)
    rounding = 1e-9 + 1e-4 * abs(gap)  # The model predicts in float32.
    where = "inside" if low - rounding <= gap <= high + rounding else "outside"
    said = [
        f"Predicted gap {number(answer['return_gap'])}, "
        f"actual {number(gap)}{spread}: {where} the predicted interval."
    ]
    for branch, name in enumerate((answer["action_name"], answer["why_not"])):
        predicted, actual = number(answer["returns"][branch]), number(real["returns"][branch])
        said.append(f"With {name}: predicted return {predicted}, actual {actual}.")
    for name, term in answer["terms"].items() if len(answer["terms"]) > 1 else ():
        ours, theirs = (sum(each.values()) for each in (term, real["terms"][name]))
        said += [f"{name}: predicted {_signed(ours)}, actual {_signed(theirs)}."] * bool(ours or theirs)
    return said + of_doubt(real)


def _looked_at(answer: Answer) -> list[str]:
    tipping = [entry for entry in answer["sensitivity"] if "tips_at" in entry]
    said = [
        f"If {entry['variable']} were {shown(entry['tips_at']['value'])} instead of {shown(entry['value'])}, "
        f"it would choose {_quoted(entry['tips_at']['action'])}."
        for entry in tipping[: _MOST_NAMED - 1]
    ]
    if not tipping:
        said.append("No one input, within its usual range, would change its mind.")
    elif idle := [entry["variable"] for entry in answer["sensitivity"] if "tips_at" not in entry]:
        said.append(f"No usual value of {_joined(_few(idle), 'or')} alone would change its mind.")
    return said + of_preferences(answer["preferences"])


def of_preferences(found: Answer) -> list[str]:
    said = []
    kinds = (
        ("probabilities", "probabilities", _share),
        ("q_values", "Q-values", number),
        ("visit_counts", "visits", str),
    )
    for key, label, write in kinds:
        if scores := found.get(key):
            least = -math.inf if key == "q_values" else 0.005
            ranked = sorted((name for name in scores if scores[name] > least), key=lambda name: -scores[name])
            listed = _joined(_few([f"{write(scores[name])} for {_quoted(name)}" for name in ranked]))
            said += [f"Its {label}: {listed}."] * bool(ranked)
    if "value" in found:
        said.append(f"It values this state at {number(found['value'])}.")
    return said


def _change(node: Answer) -> str:
    name, value, otherwise = node["variable"], node["value"], node["otherwise"]
    if isinstance(value, str | bool):
        return f"{name} more likely {shown(value)} than {shown(otherwise)}"
    return f"{name} {number(abs(value - otherwise))} {'higher' if value > otherwise else 'lower'}"


def with_quoted_actions(answer: Answer) -> Answer:
    keys = ("action_name", "rather_than", "why_not", "played", "refutation")
    return answer | {key: _quoted(answer[key]) for key in keys if answer.get(key)}


def _quoted(action: str) -> str:
    """Or an action called right, none or 4 would read as a word of the sentence."""
    return action if "=" in action else f'"{action}"'


def _more(gap: float) -> str:
    return f"{number(abs(gap))} {'more' if gap > 0 else 'less'}"


def _signed(value: float) -> str:
    return "+" * (value > 0) + number(value)


def _share(share: float) -> str:
    return (
        f"{share:.0%}"
        if share >= 0.01
        else f"{100 * share:.1g}%"
        if share >= 1e-4
        else "under 0.01%"
        if share
        else "0%"
    )


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"


def _few(items: list[str]) -> list[str]:
    return (
        items if len(items) <= _MOST_NAMED + 1 else [*items[:_MOST_NAMED], f"{len(items) - _MOST_NAMED} more"]
    )


def _joined(items: Iterable[str], word: str = "and") -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} {word} {last}" if first else last
