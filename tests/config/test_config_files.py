"""Reading config files and KEY=VALUE arguments."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from whyrl import InputError
from whyrl.config.files import merge, parse_assignments, read_config

BOM = "\ufeff"
EXPECTED = {"learning_rate": 3e-4, "steps": 1e6, "hidden": [32, 32], "env_args": {"name": "café"}}
TEXTS = {
    "json": '// tuned\n{\n "learning_rate": 3e-4, /* low */\n "steps": 1e6,\n'
    ' "hidden": [32, 32,],\n "env_args": {"name": "café"},\n}\n',
    "toml": '# tuned\nlearning_rate = 3e-4\nsteps = 1e6\nhidden = [32, 32,]\n[env_args]\nname = "café"\n',
    "yaml": "# tuned\nlearning_rate: 3e-4\nsteps: 1e6\nhidden: [32, 32,]\nenv_args:\n  name: café\n",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_config(tmp_path / name)

    return write_and_read


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "utf-8"), (BOM, "utf-8"), (BOM, "utf-16-le"), (BOM, "utf-16-be")]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_common_encodings_and_line_ends_are_read(kind, bom, encoding, newline, read):
    text = bom + TEXTS[kind].replace("\n", newline)

    assert read(f"Config.{kind.upper()}", text.encode(encoding)) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{\r\n "gamma": 1\r\n "seed": 2\r\n}', "line 3, column 2"),
        ("a.json", '{"gamma": 1', "ends too early"),
        ("a.json", '"gamma": 1, "seed": 2}', "opening brace"),
        ("a.json", '{"gamma": 1}'.encode("utf-16-le"), "Save it as UTF-8"),
        ("a.toml", "gamma = 1\nseed = = 2\n", "line 2, column 8"),
        ("a.toml", "gamma = 1\nhidden = [1,\n", "Invalid value .*end of document"),
        ("a.yaml", "gamma: 1\n\tseed: 2\n", "line 2, column 1"),
        ("a.yaml", "gamma: 1\ngamma: 2\n", "duplicate key.*line 2, column 1"),
        ("a.yaml", "env: !!python/object/apply:os.getcwd []\n", "line 1, column 6"),
        ("a.yaml", "gamma: 1\nenv: café\n".encode("cp1252"), "line 2, column 9 is not UTF-8"),
        ("a.toml", "gamma =\xa01", "no-break space at line 1, column 8"),
        ("a.json", "[1, 2]", "a table of settings"),
        ("a.ini", "gamma=1", "should end in"),
    ],
)
def test_a_broken_file_is_refused_with_the_position_of_the_error(name, content, message, read):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"gamma": 1,\n "gamma": 2}', "duplicate key, 'gamma', at line 2, column 2"),
        ("a.json", "{a: [{b: 1, /* } */ c: {}, '\\u0062' // :\n : 2}]}", "duplicate key, 'b'"),
        ("a.toml", "gamma = 1\ngamma = 2", "Cannot overwrite a value .*line 2"),
        ("a.toml", "a.b = 1\na.b = [\n2,\n]\n", "Cannot overwrite a value .*line 4"),
        ("a.toml", "grid = 1\nseed = 1\n[grid]\n", "Cannot overwrite a value .*line 3"),
        ("a.yaml", "a: &a {b: 1}\nc: {<<: *a, g: [1], g: 2}", "duplicate key, 'g', at line 2"),
        ("a.json", '{"grid": {"gamma": [0.9, NaN]}}', "grid.gamma holds NaN"),
        ("a.toml", "env_args.limit = -inf", "env_args.limit holds infinity"),
        ("a.yaml", "variants: {a: {gamma: .nan}}", "variants.a.gamma holds NaN"),
        ("a.yaml", "env_args: {start: 2024-01-31}", "env_args.start holds a date.*quotes"),
        ("a.yaml", "env_args: {start: 2024-13-31}", "env_args.start holds a date"),
        ("a.toml", "env_args.opens = 07:30:00", "env_args.opens holds a date or time"),
        ("a.yaml", "env_args: {prices: {1: 2}}", "a key of env_args.prices is not text"),
        ("a.yaml", "env_args: {raw: !!binary aGk=}", "env_args.raw should hold only"),
    ],
)
def test_duplicate_keys_and_values_that_json_cannot_hold_are_refused(name, content, message, read):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_keys_may_recur_in_other_tables_and_in_text(read):
    data = {"a": {"a": 1, "b": "a"}, "b": [{"a": '{"a": 1, "a": 2} // /*'}, {"a": "a"}]}

    assert read("a.json", json.dumps(data)) == read("a.yaml", json.dumps(data)) == data


def test_any_json_value_survives_an_assignment():
    value = {"\U0001f600": ["\U0001f600\n\u2028\x85'\"\\", "off", "2024-01-31", "nan", 1e-7]}

    assert parse_assignments([f"a={json.dumps(value)}"]) == {"a": value}
    with pytest.raises(InputError, match="a holds infinity"):
        parse_assignments(["a=1e999"])


def billion_laughs(use):
    """Return YAML whose aliases expand exponentially: the "billion laughs" file."""
    levels = [f"a{n}: &a{n} {use.format(', '.join([f'*a{n - 1}'] * 9))}" for n in range(1, 12)]
    return "\n".join(["a0: &a0 {x: 1}", *levels])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps({"env": "x" * 300_000}), "larger than 256 KB"),
        ("a.json", "[" * 100_000, "16 levels"),
        ("a.toml", "a = " + "[" * 100_000, "16 levels"),
        ("a.toml", "a." * 100_000 + "a = 1", "16 levels"),
        ("a.yaml", "[" * 100_000, "16 levels"),
        ("a.yaml", "a: &a [*a]", "16 levels"),
        ("a.yaml", billion_laughs("[{}]"), "20,000 values"),
        ("a.yaml", billion_laughs("{{<<: [{}]}}"), "20,000 values"),
        ("a.json", json.dumps({"hidden": [1] * 30_000}), "20,000 values"),
    ],
    ids=range(9),
)
def test_input_past_a_limit_is_refused(name, content, message, read):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_modest_aliases_and_empty_files_are_fine(read):
    assert read("a.yaml", "env_args: &shared {a: 1}\nencoder_args: {<<: *shared}")["encoder_args"] == {"a": 1}
    assert read("a.yaml", "# nothing yet\n") == read("a.json", "") == {}


@settings(
    max_examples=300,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    kind=st.sampled_from(list(TEXTS)),
    start=st.integers(0, 100),
    cut=st.integers(0, 5),
    junk=st.text("{}[]:,\"'&*!<=.#\\%?-0e \n\0", max_size=6),
)
def test_a_mangled_file_gives_a_table_or_a_clear_error(kind, start, cut, junk, read):
    try:
        outcome = read(f"a.{kind}", TEXTS[kind][:start] + junk + TEXTS[kind][start + cut :])
    except InputError as error:
        outcome = str(error)

    assert isinstance(outcome, dict) or f"a.{kind}" in outcome


def test_assignments_give_numbers_booleans_lists_and_text():
    pairs = [
        "a=3e-4",
        "b=1_000",
        "c=False",
        "d=none",
        "e=[[0, 1], [50%, 0.1]]",
        "f.g=4x4",
        "f.h=x.py:Y #1",
        "i='7'",
        "j=a=b",
    ]

    assert parse_assignments(pairs) == {
        "a": 3e-4, "b": 1000, "c": False, "d": None, "e": [[0, 1], ["50%", 0.1]],
        "f": {"g": "4x4", "h": "x.py:Y #1"}, "i": "7", "j": "a=b",
    }  # fmt: skip
    for bad in ("gamma", "=1", "hidden=[1,"):
        with pytest.raises(InputError):
            parse_assignments([bad])


def test_tables_merge_deeply_and_lists_are_replaced():
    assert merge({"a": {"b": {"c": 1, "d": [1, 2]}}}, {"a": {"b": {"d": [3]}}}) == {
        "a": {"b": {"c": 1, "d": [3]}}
    }
