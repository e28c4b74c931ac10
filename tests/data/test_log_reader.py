"""Reading a log in the forms that people save it."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from whyrl.causal.logs.steps import LoggedSteps
from whyrl.config.log_settings import LogSettings
from whyrl.core.errors import InputError
from whyrl.data.logs import limits
from whyrl.data.logs.formats import delimited
from whyrl.data.logs.log import read_log

PLAIN = "level,valve,action,next_level,next_valve,reward\n1.5,shut,0,2.5,open,0.5\n2.5,open,1,1.25,shut,-1\n"
# Hourly from the 1st to the 4th of March, so that a day cannot be told from a month by its size.
FRAME = pd.DataFrame(
    {
        "time": pd.date_range("2024-03-01", periods=80, freq="h"),
        "level": np.random.default_rng(0).uniform(900, 1100, 80).round(2),
        "mode": ["auto", "error", "mode", "auto"] * 20,
        "action": np.arange(80) ** 2 % 3,
    }
)
CSV = FRAME.to_csv(index=False)


def load(content, name="log.csv", **settings):
    if isinstance(content, str | bytes):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        content = name
    return read_log(content, LogSettings(**settings))


def read(*arguments, **settings):
    steps = LoggedSteps(load(*arguments, **settings))
    return steps.schema, steps.transitions()


def pairs(*arguments, **settings):
    """Return the first state variable before and after each step."""
    _, data = read(*arguments, **settings)
    return list(zip(data.inputs[:, 0].tolist(), data.outputs[:, 0].tolist(), strict=True))


def npz(**arrays):
    np.savez_compressed(packed := io.BytesIO(), **arrays)
    return packed.getvalue()


def assert_is_the_frame(log):
    assert (log.roles.state, log.roles.action) == (["level", "mode"], ["action"])
    assert {name: column.tolist() for name, column in log.table.items()} == FRAME.iloc[:, 1:].to_dict("list")
    assert log.continues.tolist() == [True] * 79 + [False]


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        "# from the plant\n\n" + PLAIN.replace(",", ", ") + ",,,,,\n",
        PLAIN.replace(",", "   "),
        PLAIN.replace("action", "ACTION").replace("next_level", "Level'").replace("reward", "Rewards"),
        PLAIN.replace("next_level", "Next Level"),
        PLAIN.replace("1.5,shut", "1.5,shut\0\0"),
        f"```csv\n{PLAIN}```\n",
        PLAIN.replace("1,1.25,shut", "1,1.25,\uff53hut"),
        PLAIN.replace("1,1.25,shut", "1,\uff11.25,SHUT"),
        PLAIN + "3.5,op",
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], PLAIN.split(), strict=True)),
    ],
    ids=range(14),
)
def test_every_way_of_saving_gives_the_same_steps(saved):
    schema, data = read(saved)

    assert schema.input_names == ["level", "valve", "action"]
    assert schema.output_names == ["level'", "valve'", "reward"]
    assert schema.state[1].categories == ("open", "shut")
    assert data.inputs.tolist() == [[1.5, 1, 0], [2.5, 0, 1]]
    assert data.outputs.tolist() == [[2.5, 0, 0.5], [1.25, 1, -1]]


@pytest.mark.parametrize(
    "saved",
    [
        FRAME,
        FRAME.set_index("time").rename_axis(None),
        FRAME[::-1],
        FRAME.sample(frac=1, random_state=0),
        pd.concat([FRAME[:50], FRAME[40:]]),
        FRAME.assign(time=1_700_000_000 + 3600 * np.arange(80), row=np.arange(80)),
        FRAME.assign(time=FRAME.time.dt.time, date=FRAME.time.dt.date)[::-1],
        FRAME.assign(level=FRAME.level.map("{:,.2f}".format), lab=[1.5, *[None] * 79]).to_csv(index=False),
        "Plant 7\nExported;01.04.2024\n\n" + FRAME.to_csv(index=False, sep=";", decimal=","),
        "Plant 7,,,\n"
        + CSV.replace("\n", "\nUTC,m3,,-\n", 1).replace("\n2024-03-02 05", "\n,,,\n2024-03-02 05"),
        CSV + "Total,80000,,53\n",
        *(
            FRAME[::-1].to_csv(index=False, date_format=pattern)
            for pattern in ("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y %H:%M:%S", "%d-%b-%Y %H:%M")
        ),
    ],
    ids=range(15),
)
def test_time_orders_the_rows_however_the_log_is_saved(saved):
    assert_is_the_frame(load(saved))


def test_parquet_excel_and_a_folder_give_the_same_log():
    Path("logs").mkdir()
    FRAME.set_index("time").to_parquet("log.parquet")
    with pd.ExcelWriter("log.xlsx") as workbook:
        pd.DataFrame({"note": ["for the audit"]}).to_excel(workbook, sheet_name="About")
        FRAME.to_excel(workbook, sheet_name="Data", index=False, startrow=2)
    FRAME[40:].to_csv("logs/a.csv", index=False)
    FRAME[:40].iloc[:, ::-1].rename(columns=str.upper).to_csv("logs/b.CSV", sep=";", decimal=",", index=False)
    Path("logs/README.txt").write_text("Two exports.")

    for name in ("log.parquet", "log.xlsx", "logs"):
        assert_is_the_frame(load(Path(name)))


def test_files_without_times_are_not_joined():
    Path("logs").mkdir()
    Path("logs/2.csv").write_text("x\n1\n2\n")
    Path("logs/10.csv").write_text("x\n7\n8\n")

    assert pairs(Path("logs")) == [(1, 2), (7, 8)]
    Path("logs/11.csv").write_text("y\n7\n8\n")
    with pytest.raises(InputError, match=r"11\.csv: its columns differ from those of the first file in x, y"):
        load(Path("logs"))


def test_a_minari_dataset_is_read_and_none_of_its_code_is_imported(monkeypatch, tmp_path):
    import minari
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    episodes = [
        EpisodeBuffer(
            observations=np.array([[first], [first + 1], [first + 2]], np.float32),
            actions=np.array([0, 1]),
            rewards=[0.5, 1.0],
            terminations=[False, True],
            truncations=[False, False],
        )
        for first in (0, 10)
    ]
    with pytest.warns(UserWarning, match="None"):
        minari.create_dataset_from_buffers(
            "tank-v0", episodes, observation_space=spaces.Box(0, 20), action_space=spaces.Discrete(2)
        )

    _, data = read(tmp_path / "tank-v0")

    assert data.inputs.tolist() == [[0, 0], [1, 1], [10, 0], [11, 1]]
    assert data.outputs.tolist() == [[1, 0.5, 0], [2, 1, 1], [11, 0.5, 0], [12, 1, 1]]
    metadata = tmp_path / "tank-v0/data/metadata.json"
    metadata.write_text(json.dumps({"env_spec": json.dumps({"id": "X-v0", "entry_point": "planted:Env"})}))
    with pytest.raises(InputError, match="does not give the observation space"):
        load(tmp_path / "tank-v0")


@pytest.mark.parametrize(
    ("column", "values"), [("timeouts", "0100"), ("episode", "7788"), ("episode", "a b "), ("step", "1245")]
)
def test_no_step_crosses_a_reset_or_a_gap(column, values):
    rows = "".join(f"{x},0.5,{value}\n" for x, value in enumerate(values))

    assert pairs(f"x,push,{column}\n{rows}", actions=["push"]) == [(0, 1), (2, 3)]


def test_a_clock_that_restarts_separates_episodes_of_any_length():
    frame = pd.DataFrame({"step": [*range(50), *range(3)], "x": np.arange(53) ** 2})

    assert pairs(frame) == [(x**2, (x + 1) ** 2) for x in range(52) if x != 49]


def test_the_hour_of_the_day_stays_a_variable():
    assert load(FRAME.assign(hour=FRAME.time.dt.hour)).roles.state == ["level", "mode", "hour"]


def test_episodes_that_were_logged_side_by_side_are_separated():
    assert pairs("time,episode,x\n0,a,1\n0,b,7\n1,a,2\n1,b,8\n") == [(1, 2), (7, 8)]


def test_rows_that_disagree_in_one_episode_cost_no_other_episode_its_row():
    rows = [f"{time},{name},{time + offset}\n" for time in range(6) for name, offset in (("a", 0), ("b", 10))]
    content = "".join(["time,episode,x\n", *rows, "2,a,99\n"])

    assert pairs(content) == [(x, x + 1) for x in (0, 3, 4, 10, 11, 12, 13, 14)]


@pytest.mark.parametrize("cell", ["", "Bad", "#N/A", "#DIV/0!", "I/O Timeout", "inf"])
def test_a_step_that_touches_a_missing_value_is_left_out(cell):
    content = f"x,action\n0.5,0\n1.5,1\n{cell},0\n3.5,1\n4.5,Bad\n5.5,0\n"

    assert pairs(content) == [(0.5, 1.5), (3.5, 4.5)]
    assert "1 in action (such as 'Bad')" in load(content).describe()[-1]


@pytest.mark.parametrize("ending", ["2.5,1,1\n", "2.5,1,0\n3.5,,1\n"])
def test_the_step_that_ends_an_episode_is_kept(ending):
    _, data = read(f"x,action,done\n1.5,0,0\n{ending}7.5,0,0\n8.5,0,0\n")

    assert (data.inputs[:, 0].tolist(), data.outputs[:, 1].tolist()) == ([1.5, 2.5, 7.5], [0, 1, 0])


def test_the_settings_give_columns_their_roles():
    frame = FRAME.rename(columns={"action": "Valve"}).assign(bill=2.0, other=1.0, at=np.arange(80)[::-1] * 7)

    log = load(frame, actions="valve", cost="bill", time="at", columns="level", ignore="mode")

    assert log.roles == (["level"], {}, ["Valve"], ["reward"])
    assert (log.table["level"][0], log.table["reward"][0]) == (FRAME.level.iloc[-1], -2)
    assert (set(log.left_out), log.clock) == ({"mode", "time", "other"}, "at, every 7")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", PLAIN.replace(",0.5", "") + PLAIN[48:], "has 5 values for 6 columns"),
        ("log.csv", PLAIN + PLAIN[48:].replace("-1", "-1,7"), "has 7 values for 6 columns"),
        ("log.csv", "x,y\n1,5,2,5\n", "decimal commas"),
        ("log.csv", "x;y\n0,5;1\n0.5;1\n", "x has numbers with both decimal marks"),
        ("log.csv", "1,2\n3,4\n", "should name the columns"),
        ("log.csv", "a,a\n1,2\n", "two columns are called"),
        ("log.csv", "", "holds no data"),
        ("log.csv", "café,b\n1,2\n".encode("cp1252"), "Save it as UTF-8"),
        ("log.csv", ",".join(f"x{n}" for n in range(5000)), "5,000 columns, and the limit is 2,000"),
        ("log.csv", "date,x\n01/02/2024,1\n02/01/2024,2\n", "in date, .* the day or with the month"),
        ("log.csv", "time,x\n0,1\n0,2\n1,3\n1,4\n", "Many rows have the same time"),
        ("log.csv", FRAME.assign(time=FRAME.level.mod(7).cumsum()).to_csv(), "not evenly spaced in time"),
        ("log.doc", "", "or ends in one of"),
        ("log.xlsx", "not a workbook", "Cannot read"),
        ("log.parquet", "not Parquet", "Cannot read"),
        ("log.npz", "not a zip", "Cannot read"),
        ("log.npz", npz(obs=np.zeros((5, 8, 8))), "like images"),
        ("log.npz", npz(obs=np.zeros(5), action=np.zeros(4)), "action has 4 rows"),
        ("log.npz", npz(obs=np.array([{}])), "Object arrays cannot be loaded"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "content", ["x;y\n950;2\n1,250;3\n", "y\tx\n0.5\t-1,250\n", 'x,y\n"1,250",2\n', "y;x\n0,5;1.250\n"]
)
def test_a_number_that_may_have_a_thousands_separator_is_refused(content):
    with pytest.raises(InputError, match=r"x is '-?1.250', which may have a thousands separator"):
        read(content)


@pytest.mark.parametrize(
    ("rows", "value"),
    [
        *((row, 1.25) for row in ("1,250;0,5", "1,250;0,500", "1,250;1,5E-3", "1.250;0.5", "1.250;7")),
        *((row, 1250.5) for row in ("1.250,5;0,5", "1,250.5;2", "1 250,5;2", "$1'250.50;2")),
        *((row, 1250) for row in ("1,250;0.5\n950;1", "1.250;0,5\n2;1", "1,250;1\n1,250,000;1")),
        *((row, -1.5) for row in ("(1.5);2", "\u22121.5;2", "-1.5%;2")),
    ],
)
def test_a_number_is_read_where_its_marks_are_clear(rows, value):
    assert load(f"x;y\n{rows}\n").table["x"][0] == value


def test_numbers_are_read_to_the_last_bit_across_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 500)
    values = np.random.default_rng(0).standard_normal(200)
    cells = ["Bad"] * 150 + list(map(repr, values.tolist()))

    column = load("x,y\n" + "".join(f"{cell},0.5\n" for cell in cells)).table["x"]

    assert np.array_equal(column, [np.nan] * 150 + list(values), equal_nan=True)


def test_the_size_limit_counts_an_archive_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 10**5)

    with pytest.raises(InputError, match="more than 100,000 values"):
        read(npz(obs=np.zeros(10**6)), "log.npz")
