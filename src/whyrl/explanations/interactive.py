"""The prompt at which a user steps through an episode in the terminal and asks questions."""

import re

from whyrl.core.errors import InputError, short_repr
from whyrl.explanations.explainer import require_step
from whyrl.explanations.render.report import Report
from whyrl.explanations.render.text import describe_importance
from whyrl.explanations.session import ExplainSession
from whyrl.play.terminal import Quit, Terminal

HELP = """\
Enter, or N       go forward one step, or N steps
back [N], b       go back one step, or N steps
jump N, j         go to step N
why, e            explain this step
why not ACTION    compare with another action
verify [ACTION]   compare, and check a model's answer in the real environment
moments, m        list the most important steps
reset [SEED], r   play another episode
help, h           show this list
quit, q"""
_ALIASES = {
    "s": "step",
    "b": "back",
    "j": "jump",
    "go": "jump",
    "e": "why",
    "explain": "why",
    "m": "moments",
    "r": "reset",
    "h": "help",
    "?": "help",
}


def run_interactive(session: ExplainSession, terminal: Terminal) -> list[Report]:
    """Read and run commands until the user quits, and return the reports that were printed."""
    explainer, question, seed = session.explainer, session.question, session.question.seed
    if question.observation is not None:
        raise InputError("A typed observation belongs to no episode, so leave out --interactive.")
    reports: list[Report] = []
    terminal.print(
        f"{explainer.title}: {explainer.episode_length:,} steps. "
        "Press Enter for the next step, type why to explain it, or help for the other commands."
    )
    step, shown_step = require_step(question.step or 0, explainer.episode_length), None
    while True:
        if step != shown_step:
            terminal.print_markup(explainer.describe_step(step), padded=False)
            shown_step = step
        try:
            command, argument = _parse_command(terminal.ask("> ", allow_blank=True))
            if command in ("step", "back"):
                distance, last_step = _parse_int(argument or "1"), explainer.episode_length - 1
                target = step + distance if command == "step" else step - distance
                step = min(max(target, 0), last_step)
                if step != target:
                    terminal.print(f"The episode's steps are 0 to {last_step}. Type reset to play another.")
            elif command == "jump":
                step = require_step(_parse_int(argument), explainer.episode_length)
            elif command == "reset":
                new_seed = _parse_int(argument) if argument else seed + 1
                if new_seed < 0:
                    raise InputError("A seed must be 0 or more.")
                explainer.reset(new_seed)
                seed, step, shown_step = new_seed, 0, None
                terminal.print(f"The episode of seed {seed}: {explainer.episode_length:,} steps.")
            elif command in ("why not", "verify") or (command == "why" and not argument):
                if command == "why not" and not argument:
                    raise InputError("Name the other action: why not ACTION.")
                asked = {
                    "step": step,
                    "why_not": argument or None,
                    "verify": command == "verify",
                    "moments": False,
                }
                reports.append(session.explain(question.model_copy(update=asked)))
                terminal.print(reports[-1].to_text())
            elif command == "moments":
                terminal.print("\n".join(describe_importance(explainer.importance())))
            elif command == "help":
                terminal.print(HELP)
            else:
                typed = f"{command} {argument}".strip()
                raise InputError(f"There is no command {short_repr(typed)}. Type help.")
        except InputError as error:
            terminal.print(str(error), style="red")
        except Quit:
            return reports


def _parse_command(line: str) -> tuple[str, str]:
    """Return the full name of the command in a typed line, and its argument."""
    if re.fullmatch(r"([-+]?\d+)?", line):
        return "step", line
    line = line.rstrip("?") or "?"  # A question may end in a question mark, and one alone asks for help.
    match = re.fullmatch(r"(why[\s_-]*not\b|\S+)\s*(.*)", line, re.IGNORECASE | re.DOTALL)
    assert match is not None
    command, argument = match[1].lower(), match[2]
    if command.startswith("why") and command.endswith("not"):
        return "why not", argument
    return _ALIASES.get(command, command), argument


def _parse_int(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,15}", text):
        raise InputError(f"Give a whole number, not {short_repr(text)}.")
    return int(text)
