"""Reading logged transitions from CSV and NPZ files, in the forms that people save them."""

import io
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, cli_json

from whyrl.causal.log_transitions import table_to_transitions
from whyrl.core.errors import InputError
from whyrl.data.logs import limits
from whyrl.data.logs.tables import read_table

PLAIN = "level,valve,action,next_level,next_valve,reward\n1.5,shut,0,2.5,open,0.5\n2.5,open,1,1.25,shut,-1\n"


def read(content, name="log.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return table_to_transitions(read_table(Path(name)), **options)


def npz(**arrays):
    np.savez_compressed(packed := io.BytesIO(), **arrays)
    return packed.getvalue()


@pytest.mark.parametrize(
    "saved",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        "sep=;\n" + PLAIN.replace(",", ";").replace(".", ","),
        "# from the plant\n\n" + PLAIN.replace(",", ", ") + ",,,,,\n",
        PLAIN.replace("action", "ACTION").replace("next_level", "Level'").replace("reward", "Rewards"),
        PLAIN.replace("next_level", "Next Level"),
        PLAIN.replace("1.5,shut", "1.5,shut\0\0"),
        f"```csv\n{PLAIN}```\n",
        PLAIN.replace("1,1.25,shut", "1,1.25,\uff53hut"),
        "".join(f"{index},{line}\n" for index, line in zip(["", 0, 1], PLAIN.split(), strict=True)),
    ],
)
def test_every_way_of_saving_gives_the_same_table(saved):
    schema, data = read(saved)

    assert schema.input_names == ["level", "valve", "action"]
    assert schema.output_names == ["level'", "valve'", "reward"]
    assert schema.state[1].categories == ("open", "shut")
    assert data.inputs.tolist() == [[1.5, 1, 0], [2.5, 0, 1]]
    assert data.outputs.tolist() == [[2.5, 0, 0.5], [1.25, 1, -1]]


@pytest.mark.parametrize(("column", "values"), [("done", "0100"), ("timeouts", "0100"), ("episode", "7788")])
def test_a_log_of_states_alone_has_no_step_across_a_reset(column, values):
    _, data = read(
        f"x,push,{column}\n" + "".join(f"{x},0.5,{v}\n" for x, v in enumerate(values)), actions=["push"]
    )

    assert (data.inputs[:, 0].tolist(), data.outputs[:, 0].tolist()) == ([0, 2], [1, 3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("log.csv", PLAIN.replace("1.25", "NaN"), "next_level is empty, NaN or infinite on line 3"),
        ("log.csv", PLAIN.replace(",0.5", ""), "line 2 has 5 values for 6 columns"),
        ("log.csv", "# note\n\n" + PLAIN.replace("-1", "-1,7"), "Expected 6 fields in line 5, saw 7"),
        ("log.csv", PLAIN.replace("1.25", "1\x0025"), "NUL characters"),
        ("log.csv", PLAIN.replace("1.5", "#N/A"), "level is empty, NaN or infinite on line 2"),
        ("log.csv", PLAIN.replace("1.5", "#DIV/0!"), "'#DIV/0!' on line 2, among numbers"),
        ("log.csv", PLAIN.replace("1.25", "high"), "'high' on line 3, among numbers"),
        ("log.csv", PLAIN.replace("1.25,shut", "1.25,OPEN"), "'OPEN' on line 3, and 'open' before"),
        ("log.csv", "Plant 7,\nx,y\n1,2\n3,4\n", "Only one line may stand above the data"),
        ("log.csv", "1,2\n3,4\n", "should name the columns"),
        ("log.csv", "a,a\n1,2\n", "two columns are called"),
        ("log.csv", "", "holds no data"),
        ("log.csv", "café,b\n1,2\n".encode("cp1252"), "Save it as UTF-8"),
        ("log.csv", ",".join(f"x{n}" for n in range(5000)), "5,000 columns, and the limit is 210"),
        ("log.xlsx", "", "should end in"),
        ("log.npz", "not a zip", "Cannot read"),
        ("log.npz", npz(obs=np.zeros((5, 8, 8))), "like images"),
        ("log.npz", npz(obs=np.zeros(5), action=np.zeros(4)), "action has 4 rows"),
        ("log.npz", npz(obs=np.array([{}])), "Object arrays cannot be loaded"),
        ("log.npz", npz(obs=np.array([[0, np.inf]])), r"obs\[1\] is NaN or infinite in row 0"),
    ],
    ids=range(20),
)
def test_a_bad_file_is_refused_with_its_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n950;2\n1,250;3\n", "'1,250' on line 3"),
        ("x\ty\n0.5\t-1,250\n", "'-1,250' on line 2"),
        ('x,y\n"1,250",2\n"2,500",3\n', "'1,250' on line 2"),
        ("x;y\n0,5;2\n\n0,25;1.250\n", "'1.250' on line 4"),
        ("x;y\n1.250,5;0,5\n", "'1.250,5' on line 2"),
        ("x;y\n1,250.5;2\n", "'1,250.5' on line 2"),
        ("x;y\n1,250,000;0,5\n", "'1,250,000' on line 2"),
    ],
)
def test_a_number_that_may_have_a_thousands_separator_is_refused(content, message):
    with pytest.raises(InputError, match=f"{message} may have a thousands separator"):
        read(content)


@pytest.mark.parametrize(
    "row", ["1,250;0,5", "1,250;0,500", "1,250;1234,567", "1,250;1,5E-3", "1.250;0.5", "1.250;7"]
)
def test_three_decimals_are_read_where_the_decimal_mark_is_clear(row):
    Path("log.csv").write_text(f"x;y\n{row}\n")

    assert read_table(Path("log.csv"))["x"].tolist() == [1.25]


def test_numbers_are_read_to_the_last_bit():
    values = np.random.default_rng(0).standard_normal(200)
    Path("log.csv").write_text("x\n" + "\n".join(map(repr, values.tolist())))

    assert np.array_equal(read_table(Path("log.csv"))["x"], values)


def test_the_size_limit_counts_an_archive_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)

    with pytest.raises(InputError, match="more than 1 MB"):
        read(npz(obs=np.zeros(10**6)), "log.npz")


def test_npz_and_csv_give_the_same_graph():
    rng = np.random.default_rng(0)
    state, action = rng.standard_normal((1500, 2)), rng.integers(2, size=1500)
    after = np.column_stack((state[:, 0] + action, state[:, 0])) + 0.1 * rng.standard_normal((1500, 2))
    np.savez("log.npz", observations=state, actions=action, next_observations=after)
    np.savetxt("log.csv", np.column_stack((state, action, after)), header="$x$ <y> action $x$' <y>'")

    from_npz = cli_json("discover", "--data", "log.npz", "--names", "$x$,<y>")
    from_csv = cli_json("discover", "--data", "log.csv")

    assert from_npz["graph"] == {"$x$'": ["$x$", "action"], "<y>'": ["$x$"]}
    assert from_csv["edges"] == from_npz["edges"]


def test_a_short_log_is_refused():
    read(PLAIN)

    result = cli("discover", "--data", "log.csv")

    assert (result.exit_code, "2 steps are too few" in result.stderr) == (2, True)
