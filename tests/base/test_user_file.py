"""Every file that a user gives reads the same in each encoding that Windows and Excel write."""

import json
import random
from pathlib import Path

import pytest

import farm
from farm.base.user_file import decoded
from farm.board.times.board_times import read_times
from farm.device_sim import load_profile

pytestmark = pytest.mark.usefixtures("workspace")

encodings = pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030", "utf-16"])


def saved(name, text, encoding):
    Path(name).write_text(text, encoding, newline="\r\n")
    return Path(name)


@encodings
@pytest.mark.parametrize(
    "text",
    ["", "a", "name: 备注", "# 矩阵乘\na: 1", "8×512", "1,2\n" * 100_000 + "模型"],
    ids=["empty", "letter", "one word", "comment", "sign", "last row"],
)
def test_a_text_with_few_clues_reads_back(text, encoding):
    assert decoded(text.encode(encoding), "f") == text


def test_valid_utf8_is_never_taken_for_gb18030():
    letters = [*map(chr, [*range(0xA0, 0x500), *range(0x4E00, 0x5200)])]
    draw = random.Random(0)
    for _ in range(500):
        text = "name: " + "".join(draw.choices(letters, k=draw.randint(1, 4)))
        assert decoded(text.encode(), "f") == text


@encodings
def test_a_job_and_its_chip_profile(encoding):
    chip = saved("chip.yaml", "extends: ascend910b3\ndescription: 测试板\n", encoding)
    assert load_profile(chip).description == "测试板"
    job = (
        "name: 加法\ndevices: chip.yaml\nsweeps: [{op: add, shapes: [[8, 256]], tiles: [[8, 256]]}]"
    )
    assert farm.dry_run(saved("job.yaml", job, encoding)).job == "加法"


@encodings
def test_a_models_config(encoding):
    keys = {"model_type": "llama", "_name_or_path": "D:/模型", "num_hidden_layers": 2}
    keys |= {"hidden_size": 256, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 99}
    config = saved("config.json", json.dumps(keys, ensure_ascii=False), encoding)
    assert "shapes: [[1, 256, 99]]" in farm.workload(config).text


@encodings
def test_board_times(encoding):
    times = saved("times.csv", "trial_id\ttime_us\tseries\n0123abcd\t4.1\t第一次\n", encoding)
    [row] = read_times(times).rows()
    assert (row.microseconds("time_us"), row.text("series")) == (4.1, "第一次")


@encodings
def test_sql(command, encoding):
    saved("q.sql", "SELECT length('矩阵乘') AS letters", encoding)
    assert command("query", "q.sql", "--format", "csv").stdout.split() == ["letters", "3"]
