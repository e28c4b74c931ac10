"""A report's sections on training runs: scores, learning curves, rankings and the effects of settings."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import MAX_COMPARED, Comparison, Row
from whyrl.experiments.report.curve_section import add_learning_curves
from whyrl.experiments.report.document import ReportDocument
from whyrl.experiments.report.options import ReportOptions
from whyrl.experiments.report.run_data import RunData
from whyrl.experiments.report.settings_section import add_settings
from whyrl.experiments.report.statistics import (
    MIN_SEEDS_FOR_IQM,
    MIN_SEEDS_FOR_MEAN,
    MIN_SEEDS_FOR_PROBABILITY,
    Estimate,
)
from whyrl.experiments.report.tables import (
    Table,
    TerminalTable,
    cross_table,
    estimate_heading,
    estimate_in,
    format_estimate,
)
from whyrl.viz.progress import format_return

_MAX_PRINTED_ERROR_LENGTH = 100
_MEASURE_COLUMNS: tuple[tuple[str, str, Callable[[float], str]], ...] = (
    ("success", "success_rate", "{:.0%}".format),
    ("cost", "mean_cost", format_return),
    ("runs within limit", "keeps_limit", "{:.0%}".format),
    ("terminated", "terminated_rate", "{:.0%}".format),
    ("best", "mean_return", format_return),
    ("random", "random_return", format_return),
    ("constant", "constant_return", format_return),
)


def add_run_sections(
    document: ReportDocument, runs: Sequence[RunData], options: ReportOptions
) -> dict[str, Any]:
    """Add all sections on runs, and return their numbers as `--json` gives them."""
    checkpoint = options.checkpoint
    if checkpoint == "last":
        runs = [run.scored_by_last_checkpoint() for run in runs]
    comparison = Comparison(runs)
    overall = comparison.overall()
    data: dict[str, Any] = {
        "runs": [_run_row(run) for run in runs],
        "summary": comparison.summary(),
        "overall": overall,
        "probabilities": comparison.probabilities(overall),
        "effects": comparison.effects(),
    }
    for name, rows in data.items():
        if rows:
            document.add_csv(name, [row | {"checkpoint": checkpoint} for row in rows])
    data["checkpoint"] = checkpoint
    data["confounded"] = comparison.confounded()
    env_names = _short_env_names(runs)
    unit = "normalised score" if len(comparison.envs) > 1 else "return"
    unit = f"the {checkpoint} checkpoints' {unit}"

    _add_scores(document, runs, data["summary"], env_names, checkpoint)
    if checkpoint == "best":
        _add_task_measures(document, data["summary"], env_names)
    _add_uncounted_runs(document, runs)
    add_learning_curves(document, comparison, data["summary"], env_names, options)
    if len(overall) > 1:
        _add_interquartile_means(document, comparison, overall, unit)
        _add_probabilities(document, overall, data["probabilities"])
    if data["effects"]:
        _add_effects(document, data["effects"], unit)
    if data["confounded"]:
        _add_confounded(document, data["confounded"])
    data["settings"] = add_settings(document, comparison, data["summary"], env_names)
    return data


def _run_row(run: RunData) -> Row:
    return {
        "run": str(run.path),
        "env": run.env,
        "setting": run.title,
        "seed": run.seed,
        **run.result._asdict(),
        "last_return": run.last_return,
        "cut": run.truncation_note or None,
        "repeat_of": str(run.repeat_of) if run.repeat_of else None,
        **run.measures,
    }


def _short_env_names(runs: Sequence[RunData]) -> dict[str, str]:
    """Return each environment's name without its folder, unless two would then share a name."""
    short = {run.env: Path(run.env).name for run in runs}
    uses = Counter(short.values())
    return {env: name if uses[name] == 1 else env for env, name in short.items()}


def _add_scores(
    document: ReportDocument,
    runs: Sequence[RunData],
    summary: Sequence[Row],
    env_names: Mapping[str, str],
    checkpoint: str,
) -> None:
    iqm = estimate_heading("IQM", (estimate_in(row, "iqm") for row in summary))
    columns = ["env", "setting", "finished", "steps", checkpoint, "IQM", "seeds' range"]
    last_note = (
        "last: the last evaluation during training, averaged over seeds. The learning curve ends there."
    )
    if checkpoint == "best":
        columns.append("last")
        notes = [
            "best: the return of each run's best checkpoint (or its latest, if it keeps no best) on fresh "
            "episodes, averaged over seeds. The IQM (interquartile mean) and the range are of those returns.",
            last_note,
        ]
    else:
        episodes = sorted({str(run.settings.get("eval_episodes", "?")) for run in runs if run.is_finished})
        notes = [
            f"{last_note} The IQM (interquartile mean) and the range are of those evaluations.",
            f"Episodes in such an evaluation: {' or '.join(episodes) or '-'}.",
        ]
    columns.append("seconds")
    table: Table = [tuple(iqm if column == "IQM" else column for column in columns)]
    for row in summary:
        cells = {"env": env_names[row["env"]], "setting": row["setting"]} | _score_cells(row, checkpoint)
        table.append(tuple(cells.get(column, "-") for column in columns))
    if any(row["finished"] and row["low"] is None for row in summary):
        notes.append(f"A 95% interval of the IQM takes {MIN_SEEDS_FOR_IQM} seeds.")
    if any(row["cut"] for row in summary):
        notes.append(
            f"cut: scored on episodes that were truncated, usually after {ENDLESS_EPISODE_STEPS:,} steps. "
            "`whyrl eval RUN --max-episode-steps N` plays them for longer."
        )
    if any(" (version " in env for env in env_names):
        notes.append("version: the environment was edited between these runs, or may have been.")
    counts = Counter("repeated" if run.repeat_of else run.result.status for run in runs)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    document.add_table_section("Scores", table, *notes, introduction=f"Runs: {tally}.")


def _score_cells(row: Row, checkpoint: str) -> dict[str, str]:
    """Return those cells of a summary row that are known, by their columns."""
    failed = f", {row['failed']} failed" if row["failed"] else ""
    cells = {"finished": f"{row['finished']} of {row['runs']}{failed}"}
    if not row["finished"]:
        return cells
    if row["finished"] > 1:
        cells["seeds' range"] = f"{format_return(row['min_return'])} to {format_return(row['max_return'])}"
    if row["last_return"] is not None:
        cells["last"] = format_return(row["last_return"])
    return cells | {
        "steps": f"{row['steps']:,.0f}",
        checkpoint: format_return(row["mean_return"]) + (f" ({row['cut']})" if row["cut"] else ""),
        "IQM": format_estimate(estimate_in(row, "iqm")),
        "seconds": format_return(row["train_seconds"]),
    }


def _add_task_measures(
    document: ReportDocument, summary: Sequence[Row], env_names: Mapping[str, str]
) -> None:
    """Show what says whether the task was done, if any run has measured more than its return."""
    columns = [column for column in _MEASURE_COLUMNS if any(row[column[1]] is not None for row in summary)]
    if all(key in ("mean_return", "terminated_rate") for _, key, _ in columns):
        return
    table: Table = [("env", "setting", *(heading for heading, _, _ in columns))]
    for row in summary:
        cells = ("-" if row[key] is None else show(row[key]) for _, key, show in columns)
        table.append((env_names[row["env"]], row["setting"], *cells))
    notes = [
        "These are means over seeds. An episode that did not terminate reached a time limit. random and "
        "constant are the returns of random actions and of the best constant action."
    ]
    if any(row["keeps_limit"] not in (None, 1) for row in summary):
        notes.append(
            "Some runs break their cost limit. The rankings are by return, and do not allow for that."
        )
    document.add_table_section("Success, costs and baselines", table, *notes)


def _add_uncounted_runs(document: ReportDocument, runs: Sequence[RunData]) -> None:
    """List the runs that are in no statistic."""
    if unscored := [run for run in runs if not run.is_finished and not run.repeat_of]:
        heading = "Runs with no score"
        table: Table = [("run", "status", "cause")]
        table += [(str(run.path), run.result.status, run.result.error or "") for run in unscored]
        document.add_section(heading, "They are in no statistic, which may flatter their settings.")
        document.add_table(table)
        document.terminal_tables[heading] = TerminalTable(
            [(*cells, cause.partition("\n")[0][:_MAX_PRINTED_ERROR_LENGTH]) for *cells, cause in table]
        )
    if repeats := [(str(run.path), str(run.repeat_of)) for run in runs if run.repeat_of]:
        table = [("run", "has the settings and seed of"), *repeats]
        document.add_table_section("Repeated runs", table, "Each seed counts once.")


def _add_interquartile_means(
    document: ReportDocument, comparison: Comparison, overall: Sequence[Row], unit: str
) -> None:
    introduction = f"A dot is one run's score. A bar is a 95% interval, and takes {MIN_SEEDS_FOR_IQM} seeds"
    if len(comparison.envs) > 1:
        introduction += " in each environment. In each, the worst run counts 0 and the best 1"
    document.add_section("Interquartile mean", f"{introduction}.")
    xlabel = f"interquartile mean of {unit}"
    estimates = {row["setting"]: estimate_in(row, "iqm") for row in overall}
    scores = [np.concatenate(comparison.sample(title)) for title in estimates]
    document.add_figure(
        "iqm", figures.interval_plot(estimates, xlabel=xlabel, scores=scores), description=xlabel
    )


def _add_probabilities(
    document: ReportDocument, overall: Sequence[Row], probabilities: Sequence[Row]
) -> None:
    document.add_section(
        "The probability that one setting beats another",
        "Each cell is the probability that a run of the row's setting scores above one of the column's, "
        f"with a tie as half. Below it is its 95% interval, which takes {MIN_SEEDS_FOR_PROBABILITY} seeds. "
        "Where the interval includes 50%, these runs cannot tell which setting is better.",
    )
    cells = {}
    for row in probabilities:
        value, low, high = estimate = estimate_in(row, "probability")
        reverse = (
            Estimate(1 - value) if low is None or high is None else Estimate(1 - value, 1 - high, 1 - low)
        )
        cells[row["setting"], row["beats"]] = _probability_cell(estimate)
        cells[row["beats"], row["setting"]] = _probability_cell(reverse)
    document.add_table(cross_table([row["setting"] for row in overall[:MAX_COMPARED]], cells))


def _probability_cell(probability: Estimate) -> str:
    """Return a probability above its interval, for a narrow column."""
    value, low, high = probability
    interval = "one seed" if low is None or high is None else f"{100 * low:.0f}\u2011{100 * high:.0f}"
    return f"{value:.0%}\n({interval})"


def _add_effects(document: ReportDocument, effects: Sequence[Row], unit: str) -> None:
    document.add_section(
        "The effect of each setting",
        f"An effect is the change in the mean of {unit}, between runs that differ in nothing "
        f"else. Its 95% interval takes {MIN_SEEDS_FOR_MEAN} seeds of each setting. The interval of the "
        f"probability of improvement takes {MIN_SEEDS_FOR_PROBABILITY}.",
    )
    estimates = {_describe_change(row): estimate_in(row, "effect") for row in effects}
    xlabel = f"change in the mean of {unit}"
    figure = figures.interval_plot(estimates, xlabel=xlabel, reference=0.0)
    document.add_figure("effects", figure, description=xlabel)
    heading = estimate_heading("effect", estimates.values())
    table: Table = [("change", heading, "probability of improvement", "verdict")]
    for row in effects:
        effect = format_estimate(estimate_in(row, "effect"))
        probability = Estimate(row["probability"], row["probability_low"], row["probability_high"])
        percentage = format_estimate(probability, "{:.0%}".format)
        table.append((_describe_change(row), effect, percentage, _verdict(probability)))
    document.add_table(table)


def _add_confounded(document: ReportDocument, confounded: Sequence[Row]) -> None:
    document.add_section(
        "Confounded changes",
        "Other settings changed along with these, as they do between two presets or two lengths of run. The "
        "comparisons above hold, but a difference cannot be attributed to any one setting.",
    )
    rows = [(_describe_change(row), ", ".join(row["also_differ"])) for row in confounded]
    document.add_table([("change", "also differ"), *rows])


def _describe_change(row: Row) -> str:
    return f"{row['setting']}: {row['value']}, not {row['instead_of']}"


def _verdict(probability: Estimate) -> str:
    value, low, high = probability
    if low is None or high is None or low <= 0.5 <= high:
        return "cannot tell"
    return "better" if value > 0.5 else "worse"
