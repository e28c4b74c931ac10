"""A person walks through an episode in the terminal, and asks."""

import re
from typing import Any

from whyrl.core.errors import InputError, short_repr
from whyrl.explanations.explainer import require_step
from whyrl.explanations.render import text as sentences
from whyrl.explanations.session import ExplainSession
from whyrl.play.terminal import Quit, Terminal

HELP = """\
Enter, or N       go on one step, or N
back [N], b       go back
jump N, j         go to step N
why, e            explain this step
why not ACTION    compare with another action
verify [ACTION]   the same, played for real too
moments, m        the most decisive steps
reset [SEED], r   another episode
help, h           this list
quit, q"""
_SHORT = {"s": "step", "b": "back", "j": "jump", "go": "jump", "e": "why", "explain": "why", "m": "moments"}
_SHORT |= {"r": "reset", "h": "help", "?": "help"}


def run_interactive(
    inquiry: ExplainSession, terminal: Terminal, *, step: int, seed: int
) -> list[dict[str, Any]]:
    """Returns the answers that were given."""
    explainer, answers, shown = inquiry.explainer, [], None
    terminal.print(
        f"{explainer.title}: {explainer.steps:,} steps. Enter goes on, why explains, help lists the rest."
    )
    step = require_step(step, explainer.steps)
    while True:
        if shown != (seed, step):
            terminal.print_markup(explainer.glance(step), padded=False)
            shown = seed, step
        try:
            word, rest = _read(terminal.ask("> ", allow_blank=True))
            if word in ("step", "back"):
                wanted = step + _number(rest or "1") * (1 if word == "step" else -1)
                step = min(max(wanted, 0), explainer.steps - 1)
                if step != wanted:
                    terminal.print(
                        f"The episode's steps are 0 to {explainer.steps - 1}. reset begins another."
                    )
            elif word == "jump":
                step = require_step(_number(rest), explainer.steps)
            elif word == "reset":
                if (wanted := _number(rest) if rest else seed + 1) < 0:
                    raise InputError("A seed is 0 or more.")
                explainer.begin(wanted)
                seed, step, shown = wanted, 0, None
                terminal.print(f"The episode of seed {seed}: {explainer.steps:,} steps.")
            elif word in ("why not", "verify") or (word == "why" and not rest):
                if word == "why not" and not rest:
                    raise InputError("Name the other action: why not ACTION.")
                answers.append(inquiry.answer(step, rest or None, verify=word == "verify"))
                terminal.print(sentences.as_text(answers[-1]["sentences"]))
            elif word == "moments":
                terminal.print("\n".join(explainer.describe_moments()))
            elif word == "help":
                terminal.print(HELP)
            else:
                raise InputError(f"There is no command {short_repr(f'{word} {rest}'.strip())}. Type help.")
        except InputError as error:
            terminal.print(str(error), style="red")
        except Quit:
            return answers


def _read(text: str) -> tuple[str, str]:
    if re.fullmatch(r"([-+]?\d+)?", text):
        return "step", text
    found = re.fullmatch(
        r"(why[\s_-]*not\b|\S+)\s*(.*)", text if text == "?" else text.rstrip("?") or "?", re.I | re.S
    )
    assert found is not None
    word = found[1].lower()
    return "why not" if word.startswith("why") and word.endswith("not") else _SHORT.get(word, word), found[2]


def _number(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,15}", text):
        raise InputError(f"Give a whole number, not {short_repr(text)}.")
    return int(text)
