import random
import re
from pathlib import Path

import pytest
from pydantic import BaseModel, ConfigDict

from farm.base.errors import InputError
from farm.base.yaml_file import MAX_FILE_BYTES, parse_yaml, read_yaml


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "f.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_yaml(path)

    return read


def test_scalars_follow_yaml_1_2(read):
    data = read("a: 1e-4\nb: no\nc: 064\nd: 16:48:16\ne: 2026-01-02\nf: [1,512]").data
    assert data == {
        "a": 1e-4,
        "b": "no",
        "c": 64,
        "d": "16:48:16",
        "e": "2026-01-02",
        "f": [1, 512],
    }


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(b"\xef\xbb\xbf---\r\na: [1,\r\n  2]\r\n---\r\n").data == {"a": [1, 2]}


def test_merged_keys_yield_to_own_keys_and_keep_their_line(read):
    file = read("a: &x {b: 1, c: 2}\nd:\n  <<: *x\n  b: 3\n")
    assert file.data["d"] == {"b": 3, "c": 2}
    assert str(file.error(("d", "b"), "bad")).endswith("f.yaml:4: d.b: bad")
    assert str(file.error(("d", "c"), "bad")).endswith("f.yaml:1: d.c: bad")


def bomb(entry):
    levels = (f"a{n}: &a{n} " + entry % ", ".join([f"*a{n - 1}"] * 30) for n in range(1, 8))
    return "a0: &a0 {x: 1}\n" + "\n".join(levels)


FAULTS = {
    r":1: the file is empty": "# nothing\n",
    r":3: duplicate key 'a', already on line 1": "a: 1\nb: 2\na: 3",
    r":2: not valid YAML: found a tab": "a:\n\tb: 1",
    r":2: not valid YAML.*from line 1": "a: [1, 2\nb: 3",
    r":3: a second YAML document": "a: 1\n---\na: 2",
    r":1: expected `key: value`": "- a",
    r"not text in UTF-8, UTF-16 or GB18030": b"a: 1\nb: caf\xe9",
    r"not a text file": bytes(range(256)),
    r":1: a control character": "a: \x7f",
    r"Line 1 has a non-breaking": "a:\u00a0b\nc: d",
    r":1: .* an escape that is not a character": 'a: "\\ud800"',
    r":1: unknown tag": "a: !!python/name:os.getcwd x",
    r":1: 'x' is not a valid int": "a: !!int x",
    r":1: 4,096 could be one number or two": "a: [8, 4,096]",
    r":1: a key must be a word": "a: {[1]: 2}",
    r":1: `<<` takes a mapping": "a: {<<: 1}",
    r":1: nested more than 20": "a: &a [*a]",
    r"yaml:1: nested more than 20": "a: &a {<<: *a}",
    r":2: nested more than 20": "\na: " + "[" * 500 + "]" * 500,
    r"more than 500,000 values": bomb("[%s]"),
    r"500,000 values, with aliases": bomb("{<<: [%s]}"),
    r"limit of 1 MiB": "#" * (MAX_FILE_BYTES + 1),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_is_refused_with_its_place(read, message):
    with pytest.raises(InputError, match=message):
        read(FAULTS[message])


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.yaml: cannot read the file: No such file"):
        read_yaml(tmp_path / "gone.yaml")
    with pytest.raises(InputError, match="Is a directory"):
        read_yaml(tmp_path)


def test_a_misspelt_key_is_matched_against_its_own_section(read):
    class Inner(BaseModel):
        model_config = ConfigDict(extra="forbid")
        width: int

    class Outer(BaseModel):
        parts: list[Inner]

    with pytest.raises(InputError, match=r":3: parts\[1\].widht: .*did you mean 'width'"):
        read("parts:\n  - width: 1\n  - widht: 2").validate(Outer)


SAMPLE = """\
# This file has most forms of YAML.
name: "a \\"b\\" é"
base: &base {op: add, kernel: dir/mine.py:k, rtol: 1e-4, on: [no, true, ~, 064, 0x1f, -1.5]}
sweeps:
  - <<: *base
    where: device = 'x' AND m0*n0 > 4 % 3  # a remark
    params: {"a": 'it''s', b: [[1,2], [3, 512]]}
    tiles:
      - [64, 16]
      - - 1
        - two
          lines
"""
PIECES = [
    *" \n:,-#&*!|>'\"[]{}?%@`\\\t.0a=<~\r\x85",
    ": ",
    "- ",
    "\n  ",
    "\n\n",
    "&a ",
    "*a",
    "---",
]


def test_a_mistyped_file_is_read_or_refused_with_its_place():
    chance, messages = random.Random(0), []
    for _ in range(200):
        text = SAMPLE
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(PIECES) + text[at + chance.choice((0, 0, 1, 4)) :]
        try:
            parse_yaml(Path("f.yaml"), text)
        except InputError as error:
            messages.append(str(error))
    assert 20 < len(messages) < 180
    assert all(re.match(r"f\.yaml:\d+: ", message) for message in messages)
