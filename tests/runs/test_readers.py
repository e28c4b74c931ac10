"""The readers of metrics.jsonl and of safetensors files."""

import json
import tracemalloc
from pathlib import Path

import numpy as np

from whyrl.runs.metrics import downsample_series, read_columns, read_latest_metrics, read_metrics
from whyrl.runs.tensor_files import read_arrays, write_arrays

METRICS = Path("metrics.jsonl")


def test_damaged_lines_are_skipped_and_a_missing_file_has_no_rows():
    assert list(read_metrics(METRICS)) == []
    assert read_columns(METRICS, ("step", "eval_return")).shape == (2, 0)
    lines = [
        '{"step": 1, "eval_return": 5}',
        '{"step": 2, "changed": {"eval_return": 1}}',
        '{"step": 3, "eval_return": NaN}',
        '{"step": 4, "eval_return": "high"}',
        '["eval_return"]',
        '{"step": 5, "eval_return": 7, "loss": 2}',
        '{"step": 6, "eval_return": 8',
    ]
    METRICS.write_text("\n".join(lines))

    assert [row["step"] for row in read_metrics(METRICS)] == [1, 2, 3, 4, 5]
    assert [row["step"] for row in read_metrics(METRICS, having="eval_return")] == [1, 3, 4, 5]
    assert read_columns(METRICS, ("step", "eval_return")).tolist() == [[1, 5], [5, 7]]


def test_the_latest_metrics_come_from_the_last_rows():
    rows = [{"step": 0, "old": 1}, *({"step": step, "loss": -step} for step in range(1000)), {"step": 1000}]
    METRICS.write_text("\n".join(map(json.dumps, rows)))

    assert read_latest_metrics(METRICS) == {"step": 1000, "loss": -999}


def test_a_long_series_is_downsampled_and_keeps_its_ends():
    rows = ({"step": step, "return": -step, "loss": 0} for step in range(50_000))

    series = downsample_series(rows, lambda key: key == "return")

    assert list(series) == ["return"]
    assert 2000 <= len(series["return"]) <= 4001
    assert (series["return"][0], series["return"][-1]) == ((0, 0), (49_999, -49_999))


def test_arrays_of_any_memory_order_are_read_back_equal():
    arrays = {
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "strided": np.arange(9)[::2],
        "scalar": np.array(True),
    }

    write_arrays(Path("arrays"), arrays, {})

    np.testing.assert_equal(read_arrays(Path("arrays"))[0], arrays)


def test_frames_are_read_into_their_buffer_without_a_second_copy():
    frames = np.random.default_rng(0).integers(256, size=(1000, 30_000), dtype=np.uint8)
    write_arrays(Path("replay"), {"frames": frames}, {})
    buffer = np.zeros((1200, 30_000), np.uint8)

    tracemalloc.start()
    arrays, _ = read_arrays(Path("replay"), into={"frames": buffer})
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert np.shares_memory(arrays["frames"], buffer)
    assert np.array_equal(buffer[:1000], frames)
    assert not buffer[1000:].any()
    assert peak_bytes < frames.nbytes / 3
