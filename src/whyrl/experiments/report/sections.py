"""`whyrl report`: what it says, in what order."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from whyrl.core.errors import InputError
from whyrl.core.intervals import MIN_SCORES, mean_interval
from whyrl.envs.factory import ENDLESS_EPISODE_STEPS
from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import MAX_COMPARED, Comparison, Row, finished
from whyrl.experiments.report.document import ReportDocument, Table
from whyrl.experiments.report.output import PAGE, ReportFolder
from whyrl.experiments.report.run_data import RunData
from whyrl.experiments.report.sources import find_results
from whyrl.experiments.report.statistics import (
    MIN_SEEDS_FOR_IQM,
    MIN_SEEDS_FOR_MEAN,
    MIN_SEEDS_FOR_PROBABILITY,
)
from whyrl.experiments.run_status import FINISHED
from whyrl.runs.files import reading
from whyrl.viz.progress import format_return

_MOST_ENVS, _MOST_DRAWN, _MOST_CROSSED = 12, 30, 40


class TerminalTable(NamedTuple):
    """A table for the terminal, with the notes that go below it."""

    rows: Table
    notes: Sequence[str] = ()


def write_report(
    paths: Sequence[Path], out: Path, *, pdf: bool
) -> tuple[dict[str, Any], dict[str, TerminalTable]]:
    """Write the report into `out`. Return its figures as data, and the tables that are worth printing."""
    for path in paths:
        if not path.is_dir():
            raise InputError(f"There is no folder {path}.")
    folder = ReportFolder(out, pdf=pdf)
    found, sheet, tables = find_results(paths), ReportDocument(pdf=folder.pdf), dict[str, TerminalTable]()
    data = _of_runs(found.entries, sheet, tables) if found.entries else {"runs": [], "summary": []}
    data["tournaments"] = []
    for number, (file, held) in enumerate(found.tournaments.items(), 1):
        with reading(file):
            standings = _standings(held)
            name = f"tournament-{number}"
            tables[f"Tournament in {file.parent}"] = _of_tournament(held, standings, name, sheet)
            data["tournaments"].append({"folder": str(file.parent), "standings": standings})
    sheet.finish(", ".join(path.resolve().name for path in paths[:5]) + ", ..." * (len(paths) > 5))
    folder.write(sheet.files)
    return data | {"page": str(out / PAGE), "files": [str(out / name) for name in sheet.files]}, tables


def _of_runs(
    entries: Sequence[RunData], sheet: ReportDocument, tables: dict[str, TerminalTable]
) -> dict[str, Any]:
    comparison = Comparison(entries)
    summary, env_names = comparison.summary(), _env_names(entries)
    runs: list[Row] = [
        {"run": str(e.path), "env": e.env, "setting": e.title, "seed": e.seed}
        | e.outcome._asdict()
        | {"last_return": e.last_return, "cut": e.cut or None, "repeat_of": e.repeat_of and str(e.repeat_of)}
        for e in entries
    ]
    tables["Scores"] = scores = _scores(summary, env_names)
    counts = Counter("repeated" if entry.repeat_of else entry.outcome.status for entry in entries)
    about = f"Runs: {', '.join(f'{count:,} {status}' for status, count in counts.items())}."
    sheet.add_section("Scores", about, *scores.notes)
    sheet.add_table(scores.rows)
    if troubled := [run for run in runs if run["status"] != FINISHED and not run["repeat_of"]]:
        rows: Table = [
            ("run", "status", "cause"),
            *((run["run"], run["status"], run["error"] or "") for run in troubled),
        ]
        sheet.add_section("Runs with no score", "They are in no statistic, which may flatter their settings.")
        sheet.add_table(rows)
        tables["Runs with no score"] = TerminalTable(
            [(*row[:2], row[2].partition("\n")[0][:100]) for row in rows]
        )
    if repeats := [(run["run"], run["repeat_of"]) for run in runs if run["repeat_of"]]:
        repeated = TerminalTable(
            [("run", "has the settings and seed of"), *repeats], ["Each seed counts once."]
        )
        tables["Repeated runs"] = repeated
        sheet.add_section("Repeated runs", *repeated.notes)
        sheet.add_table(repeated.rows)
    _of_curves(comparison, summary, env_names, sheet)
    compared = _of_settings(comparison, sheet) | {"effects": _of_effects(comparison, sheet)}
    for name, listed in ({"runs": runs, "summary": summary} | compared).items():
        if listed:
            sheet.add_csv(name, listed)
    return {"runs": runs, "summary": summary, "confounded": comparison.confounded()} | compared


def _env_names(entries: Sequence[RunData]) -> dict[str, str]:
    """Return each environment's name without its folder, unless two would then share a name."""
    short = {entry.env: Path(entry.env).name for entry in entries}
    uses = Counter(short.values())
    return {env: name if uses[name] == 1 else env for env, name in short.items()}


def _scores(summary: Sequence[Row], env_names: Mapping[str, str]) -> TerminalTable:
    iqm = _heading("IQM", summary)
    rows: Table = [("env", "setting", "finished", "steps", "best", iqm, "seeds' range", "last", "seconds")]
    for row in summary:
        done = f"{row['finished']} of {row['runs']}" + (f", {row['failed']} failed" if row["failed"] else "")
        steps = "-" if row["steps"] is None else f"{row['steps']:,.0f}"
        best = _number(row["mean_return"]) + (f" ({row['cut']})" if row["cut"] else "")
        ends = f"{_number(row['min_return'])} to {_number(row['max_return'])}" if row["finished"] > 1 else "-"
        scores = best, _with_interval(row, "iqm"), ends, _number(row["last_return"])
        rows.append(
            (env_names[row["env"]], row["setting"], done, steps, *scores, _number(row["train_seconds"]))
        )
    notes = [
        "best: each run's best checkpoint (its latest, if it keeps no best) on fresh episodes, as a mean "
        "over seeds. IQM (the mean of the middle half) and the range are of the same scores.",
        "last: the last evaluation in training, as a mean over seeds. The learning curve ends there.",
    ]
    if any(row["finished"] and row["low"] is None for row in summary):
        notes.append(f"A 95% interval of the IQM takes {MIN_SEEDS_FOR_IQM} seeds.")
    if any(row["cut"] for row in summary):
        notes.append(
            f"cut: scored on episodes that had not ended, usually after {ENDLESS_EPISODE_STEPS:,} steps. "
            "`whyrl eval RUN --max-episode-steps N` plays them for longer."
        )
    if any(" (version " in env for env in env_names):
        notes.append("version: these runs' environment was edited between them, or may have been.")
    return TerminalTable(rows, notes)


def _of_curves(
    comparison: Comparison, summary: Sequence[Row], env_names: Mapping[str, str], sheet: ReportDocument
) -> None:
    envs = list(dict.fromkeys(row["env"] for row in summary))
    sheet.add_section(
        "Learning curves",
        f"A thick line is the mean over seeds of the evaluations, for the best {MAX_COMPARED} settings at "
        "most. A run that ends before the others keeps its last value. Thin lines are single seeds; with "
        f"{MIN_SEEDS_FOR_MEAN} seeds, a 95% band takes their place."
        + f" The first {_MOST_ENVS} environments are drawn."
        * (len(envs) > _MOST_ENVS),
    )
    for number, env in enumerate(envs[:_MOST_ENVS], 1):
        curves = {}
        for row in [row for row in summary if row["env"] == env][:MAX_COMPARED]:
            group = comparison.groups[row["setting"], env]
            done = finished(group)
            if seeds := [entry.curve for entry in done or group if entry.curve.size]:
                curves[row["setting"] + " (unfinished)" * (not done)] = seeds
        if curves:
            figure = figures.learning_curves(env_names[env], curves)
            sheet.add_figure(f"curves-{number}", figure, description=f"Learning curves in {env}")


def _unit(comparison: Comparison) -> str:
    return "normalised score" if len(comparison.envs) > 1 else "return"


def _of_settings(comparison: Comparison, sheet: ReportDocument) -> dict[str, list[Row]]:
    overall = comparison.overall()
    chances = comparison.probabilities(overall)
    if len(overall) > 1:
        about = f"A dot is one run's score. A bar is a 95% interval, and takes {MIN_SEEDS_FOR_IQM} seeds"
        several = " in each environment. In each, the worst run counts 0 and the best 1."
        sheet.add_section("Interquartile mean", about + (several if len(comparison.envs) > 1 else "."))
        measure = f"interquartile mean of the best checkpoints' {_unit(comparison)}"
        seeds = [np.concatenate(comparison.sample(row["setting"])) for row in overall[:_MOST_DRAWN]]
        _draw(sheet, "iqm", {row["setting"]: row for row in overall}, "iqm", measure, seeds=seeds)
        sheet.add_section(
            "The probability that one setting beats another",
            "That a run of the row's setting scores above one of the column's, with a tie as half, "
            f"and its 95% interval, which takes {MIN_SEEDS_FOR_PROBABILITY} seeds. Where the interval "
            "includes 50%, these runs cannot tell which setting is better.",
        )
        names = [row["setting"] for row in overall[:MAX_COMPARED]]
        cells = {}
        for row in chances:
            ends = (None, None) if row["low"] is None else (1 - row["high"], 1 - row["low"])
            mirrored = dict(zip(("probability", "low", "high"), (1 - row["probability"], *ends), strict=True))
            cells[row["setting"], row["beats"]] = _chance(row)
            cells[row["beats"], row["setting"]] = _chance(mirrored)
        sheet.add_table(_crossed(names, cells))
    return {"overall": overall, "probabilities": chances}


def _of_effects(comparison: Comparison, sheet: ReportDocument) -> list[Row]:
    effects, unit = comparison.effects(), _unit(comparison)
    if effects:
        sheet.add_section(
            "The effect of each setting",
            f"On the best checkpoints' mean {unit}, between runs that are otherwise alike. The effect's 95% "
            f"interval takes {MIN_SEEDS_FOR_MEAN} seeds of each setting. The probability that the change "
            f"improves a run has one from {MIN_SEEDS_FOR_PROBABILITY} seeds.",
        )
        named = {_change(row): row for row in effects}
        _draw(sheet, "effects", named, "effect", f"change in the mean {unit}", mark=0.0)
        rows: Table = [("change", _heading("effect", effects), "probability of improvement", "verdict")]
        for name, row in named.items():
            chance = {
                "probability": row["probability"],
                "low": row["probability_low"],
                "high": row["probability_high"],
            }
            shown = _with_interval(chance, "probability", "{:.0%}".format)
            rows.append((name, _with_interval(row, "effect"), shown, _verdict(chance)))
        sheet.add_table(rows)
    if confounded := comparison.confounded():
        sheet.add_section(
            "Changes whose effect cannot be told",
            "Other settings changed with these, as happens when runs have different presets or lengths.",
        )
        sheet.add_table(
            [("change", "also differ"), *((_change(r), ", ".join(r["also_differ"])) for r in confounded)]
        )
    return effects


def _change(row: Row) -> str:
    return f"{row['setting']}: {row['value']}, not {row['instead_of']}"


def _verdict(chance: Row) -> str:
    if chance["low"] is None or chance["low"] <= 0.5 <= chance["high"]:
        return "cannot tell"
    return "better" if chance["probability"] > 0.5 else "worse"


def _standings(held: Mapping[str, Any]) -> list[Row]:
    """Return a tournament's standings. Format 1 has intervals of a mean from too few episodes."""
    if held["measure"] == "elo" or held["format_version"] > 1:
        return list(held["standings"])
    return [row | {"interval": mean_interval(row["returns"])} for row in held["standings"]]


def _of_tournament(
    held: Mapping[str, Any], ranked: Sequence[Row], name: str, sheet: ReportDocument
) -> TerminalTable:
    measure = held["measure"]
    label = "Elo" if measure == "elo" else "mean return"
    rows: list[Row] = [
        {"player": str(row["player"]), measure: row[measure]}
        | dict(zip(("low", "high"), row["interval"] or (None, None), strict=True))
        for row in ranked
    ]
    is_short = measure != "elo" and any(row["low"] is None for row in rows)
    notes = [f"A 95% interval takes {MIN_SCORES} episodes that differ."] if is_short else []
    notes += [f"These results are {held['caveat']}."] if held["caveat"] else []
    standings: Table = [
        ("player", _heading(label, rows)),
        *((row["player"], _with_interval(row, measure)) for row in rows),
    ]
    about = "In the cross table, each cell is the row's wins, draws and losses." * bool(held["matches"])
    sheet.add_section(f"Tournament in {Path(held['env']).name}", about, *notes)
    _draw(sheet, name, {row["player"]: row for row in rows}, measure, label)
    sheet.add_table(standings)
    sheet.add_csv(name, rows)
    if matches := held["matches"]:
        cells = {}
        for match in matches:
            record = [str(match[key]) for key in ("wins", "draws", "losses")]
            cells[match["player"], match["opponent"]] = "-".join(record)
            cells[match["opponent"], match["player"]] = "-".join(record[::-1])
        sheet.add_table(_crossed([row["player"] for row in rows[:_MOST_CROSSED]], cells))
        columns = ("player", "opponent", "wins", "draws", "losses")
        sheet.add_csv(f"{name}-matches", [{key: match[key] for key in columns} for match in matches])
    return TerminalTable(standings, notes)


def _draw(
    sheet: ReportDocument, name: str, rows: Mapping[str, Row], key: str, measure: str, **extras: Any
) -> None:
    names = list(rows)[:_MOST_DRAWN]
    values = [[rows[each][part] for part in (key, "low", "high")] for each in names]
    sheet.add_figure(name, figures.intervals(names, values, measure=measure, **extras), description=measure)


def _crossed(names: Sequence[str], cells: Mapping[tuple[str, str], str]) -> Table:
    """Columns are numbered, since names are long."""
    rows = [
        (f"{place}. {name}", *(cells.get((name, other), "") for other in names))
        for place, name in enumerate(names, 1)
    ]
    return [("", *map(str, range(1, len(names) + 1))), *rows]


def _heading(measure: str, rows: Sequence[Row]) -> str:
    return f"{measure} (95% interval)" if any(row["low"] is not None for row in rows) else measure


def _with_interval(row: Mapping[str, Any], key: str, write: Any = format_return) -> str:
    if row[key] is None or row["low"] is None:
        return "-" if row[key] is None else write(row[key])
    return f"{write(row[key])} ({write(row['low'])} to {write(row['high'])})"


def _chance(row: Mapping[str, Any]) -> str:
    """On two lines, for a narrow column."""
    interval = "one seed" if row["low"] is None else f"{100 * row['low']:.0f}\u2011{100 * row['high']:.0f}"
    return f"{row['probability']:.0%}\n({interval})"


def _number(value: float | None) -> str:
    return "-" if value is None else format_return(value)
