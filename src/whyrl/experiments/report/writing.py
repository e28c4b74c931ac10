"""`whyrl report`: what it says, in what order."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from whyrl.experiments.outcome import FINISHED
from whyrl.experiments.report import figures
from whyrl.experiments.report.comparison import MOST_COMPARED, Comparison, Row
from whyrl.experiments.report.finding import Entry, find
from whyrl.experiments.report.sheet import Sheet, Table
from whyrl.runs.files import reading
from whyrl.training.display import format_return

_MOST_ENVS, _MOST_DRAWN, _MOST_CROSSED = 12, 30, 40


def write_report(paths: Sequence[Path], out: Path, *, pdf: bool) -> tuple[dict[str, Any], dict[str, Table]]:
    """Its figures as data, and the tables that are worth printing."""
    found, sheet, tables = find(paths), Sheet(out, pdf=pdf), dict[str, Table]()
    data = _of_runs(found.entries, sheet, tables) if found.entries else {"runs": [], "summary": []}
    data["tournaments"] = []
    for number, (file, held) in enumerate(found.tournaments.items(), 1):
        with reading(file):
            tables[f"Tournament in {file.parent}"] = _of_tournament(held, f"tournament-{number}", sheet)
            data["tournaments"].append({"folder": str(file.parent), "standings": held["standings"]})
    page = sheet.finish(", ".join(path.resolve().name for path in paths[:5]) + ", ..." * (len(paths) > 5))
    return data | {"page": str(page), "files": sheet.files}, tables


def _of_runs(entries: Sequence[Entry], sheet: Sheet, tables: dict[str, Table]) -> dict[str, Any]:
    comparison = Comparison(entries)
    summary, counts = comparison.summary(), Counter(entry.outcome.status for entry in entries)
    runs = [
        {"run": str(e.path), "env": e.env, "setting": e.title, "seed": e.seed} | e.outcome._asdict()
        for e in entries
    ]
    tables["Scores"] = [("env", "setting", "finished", "failed", "mean", "IQM (95% interval)", "seconds")]
    for row in summary:
        done, failed = f"{row['finished']} of {row['runs']}", str(row["failed"] or "")
        scores = _number(row["mean_return"]), _with_interval(row, "iqm"), _number(row["train_seconds"])
        tables["Scores"].append((Path(row["env"]).name, row["setting"], done, failed, *scores))
    sheet.section(
        "Scores",
        f"{', '.join(f'{count:,} {status}' for status, count in counts.items())}. A run's score is its "
        "saved policy's mean return on fresh episodes, and only finished runs have one. IQM is the mean of "
        "the middle half. Intervals come from resampling seeds, and are too narrow for fewer than ten.",
    )
    sheet.table(tables["Scores"])
    if troubled := [run for run in runs if run["status"] != FINISHED]:
        rows: Table = [
            ("run", "status", "cause"),
            *((run["run"], run["status"], run["error"] or "") for run in troubled),
        ]
        sheet.section("Runs with no score", "They are in no statistic, which may flatter their settings.")
        sheet.table(rows)
        tables["Runs with no score"] = [(*row[:2], row[2].partition("\n")[0][:100]) for row in rows]
    _of_curves(comparison, summary, sheet)
    compared = _of_comparisons(comparison, sheet)
    for name, listed in ({"runs": runs, "summary": summary} | compared).items():
        if listed:
            sheet.csv(name, listed)
    return {"runs": runs, "summary": summary} | compared


def _of_curves(comparison: Comparison, summary: Sequence[Row], sheet: Sheet) -> None:
    envs = list(dict.fromkeys(row["env"] for row in summary))
    sheet.section(
        "Learning curves",
        f"The mean over seeds of the evaluations, with its 95% band, for the best {MOST_COMPARED} "
        "settings at most. A curve ends where its shortest run does."
        + f" The first {_MOST_ENVS} environments are drawn."
        * (len(envs) > _MOST_ENVS),
    )
    for number, env in enumerate(envs[:_MOST_ENVS], 1):
        curves = {}
        for row in [row for row in summary if row["env"] == env][:MOST_COMPARED]:
            group = comparison.groups[json.dumps(row["labels"]), env]
            finished = [entry for entry in group if entry.outcome.status == FINISHED]
            if seeds := [curve for entry in finished or group if (curve := entry.curve()).size]:
                curves[row["setting"] + " (unfinished)" * (not finished)] = seeds
        if curves:
            figure = figures.learning_curves(Path(env).name, curves)
            sheet.figure(f"curves-{number}", figure, about=f"Learning curves in {env}")


def _of_comparisons(comparison: Comparison, sheet: Sheet) -> dict[str, list[Row]]:
    overall, effects = comparison.overall(), comparison.effects()
    chances = comparison.chances(overall)
    unit = "normalised score" if len(comparison.envs) > 1 else "return"
    if len(overall) > 1:
        about = (
            "Over all environments, resampled within each. In each, the worst run counts 0 and the best 1."
        )
        sheet.section("Interquartile mean", about if len(comparison.envs) > 1 else "With 95% intervals.")
        _draw(
            sheet, "iqm", {row["setting"]: row for row in overall}, "iqm", f"interquartile mean of the {unit}"
        )
        sheet.section(
            "The probability that one setting beats another",
            "That a run of the row's setting scores above one of the column's, with a tie as half, "
            "and its 95% interval.",
        )
        names = [row["setting"] for row in overall[:MOST_COMPARED]]
        cells = {}
        for row in chances:
            ends = (None, None) if row["low"] is None else (1 - row["high"], 1 - row["low"])
            mirrored = dict(zip(("probability", "low", "high"), (1 - row["probability"], *ends), strict=True))
            cells[row["setting"], row["beats"]] = _chance(row)
            cells[row["beats"], row["setting"]] = _chance(mirrored)
        sheet.table(_crossed(names, cells))
    if effects:
        sheet.section(
            "The effect of each setting", f"On the mean {unit}, between runs that are otherwise alike."
        )
        named = {f"{row['setting']}: {row['value']}, not {row['instead_of']}": row for row in effects}
        _draw(sheet, "effects", named, "effect", f"change in the mean {unit}", mark=0.0)
        sheet.table(
            [
                ("change", "effect (95% interval)"),
                *((name, _with_interval(row, "effect")) for name, row in named.items()),
            ]
        )
    return {"overall": overall, "probabilities": chances, "effects": effects}


def _of_tournament(held: Mapping[str, Any], name: str, sheet: Sheet) -> Table:
    measure = held["measure"]
    label = "Elo" if measure == "elo" else "mean return"
    rows = [
        {
            "player": str(row["player"]),
            measure: row[measure],
            "low": row["interval"][0],
            "high": row["interval"][1],
        }
        for row in held["standings"]
    ]
    standings: Table = [
        ("player", f"{label} (95% interval)"),
        *((row["player"], _with_interval(row, measure)) for row in rows),
    ]
    about = "In the cross table, each cell is the row's wins, draws and losses." * bool(held["matches"])
    sheet.section(f"Tournament in {Path(held['env']).name}", f"{about} {held['caveat']}".strip())
    _draw(sheet, name, {row["player"]: row for row in rows}, measure, label)
    sheet.table(standings)
    sheet.csv(name, rows)
    if matches := held["matches"]:
        cells = {}
        for match in matches:
            record = [str(match[key]) for key in ("wins", "draws", "losses")]
            cells[match["player"], match["opponent"]] = "-".join(record)
            cells[match["opponent"], match["player"]] = "-".join(record[::-1])
        sheet.table(_crossed([row["player"] for row in rows[:_MOST_CROSSED]], cells))
        columns = ("player", "opponent", "wins", "draws", "losses")
        sheet.csv(f"{name}-matches", [{key: match[key] for key in columns} for match in matches])
    return standings


def _draw(
    sheet: Sheet, name: str, rows: Mapping[str, Row], key: str, measure: str, mark: float | None = None
) -> None:
    names = list(rows)[:_MOST_DRAWN]
    values = [[rows[each][part] for part in (key, "low", "high")] for each in names]
    sheet.figure(name, figures.intervals(names, values, measure=measure, mark=mark), about=measure)


def _crossed(names: Sequence[str], cells: Mapping[tuple[str, str], str]) -> Table:
    """Columns are numbered, since names are long."""
    rows = [
        (f"{place}. {name}", *(cells.get((name, other), "") for other in names))
        for place, name in enumerate(names, 1)
    ]
    return [("", *map(str, range(1, len(names) + 1))), *rows]


def _with_interval(row: Mapping[str, Any], key: str, write: Any = format_return) -> str:
    if row[key] is None or row["low"] is None:
        return "-" if row[key] is None else write(row[key])
    return f"{write(row[key])} ({write(row['low'])} to {write(row['high'])})"


def _chance(row: Mapping[str, Any]) -> str:
    """On two lines, for a narrow column."""
    interval = "" if row["low"] is None else f"\n({100 * row['low']:.0f}\u2011{100 * row['high']:.0f})"
    return f"{row['probability']:.0%}{interval}"


def _number(value: float | None) -> str:
    return "-" if value is None else format_return(value)
