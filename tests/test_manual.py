"""The manual's examples print what its pages show, and its links lead somewhere.

A block whose first line is a comment such as `# job.yaml` is saved as that file. A block of `sh`
or `python` is run if a block of `text`, its output, comes next. There, `...` stands for any lines.
A `diff` of one line is applied to the file that it names.
"""

import re
import shlex
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, *sorted(ROOT.glob("benchmarks/**/*.md"))]
# The example of cluster.md depends on the clock, so runs/test_detached.py covers it.
WITH_EXAMPLES = [page for page in MANUAL if page.stem not in ("architecture", "cluster")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def without_figures(text):
    """Ids, numbers and bars are masked, so that a better timing model does not fail every page."""
    text = re.sub(r"\b[0-9a-f]{10,16}\b|\d[\d,.]*(e[-+]\d+)?", "0", text)
    return " ".join(text.replace("#", "").split())


def run_commands(command, script):
    printed = ""
    for line in re.split(r"\n(?=\S)", script.strip()):
        status = re.search(r"# exits (\d)", line)
        line, _, file = line.partition(" > ")
        program, *arguments = shlex.split(line, comments=True)
        if program == "python":
            printed += subprocess.check_output([sys.executable, *arguments], text=True)
            continue
        if arguments[0] == "submit":  # Ray has tests of its own, and would only make these slower
            arguments.append("--local")
        done = command(*arguments, status=int(status[1]) if status else 0)
        printed += done.stdout + done.stderr
        if file:
            Path(file).write_text(done.stdout)
    return printed


def run_python(code):
    Path("example.py").write_text(code)
    return subprocess.check_output([sys.executable, "example.py"], text=True)


@pytest.mark.slow
@pytest.mark.usefixtures("workspace", "warm_starts")
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.stem)
def test_the_examples_print_what_is_shown(command, page, real_compiler):
    if page.stem == "compilers":
        real_compiler("triton")
    command("init")
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    outputs = []
    for (language, code), (next_language, shown) in pairwise(blocks):
        if name := re.match(r"# (\w+\.\w+)\n", code):
            Path(name[1]).write_text(code)
        elif language == "diff":
            file, old, new = re.fullmatch(r"--- (.*)\n-(.*)\n\+(.*)\n", code).groups()
            assert old in Path(file).read_text()
            Path(file).write_text(Path(file).read_text().replace(old, new))
        elif language == "json":
            # A smaller vocabulary changes no command, and spares the values of a 300 MB weight.
            Path("config.json").write_text(code.replace("151936", "2048"))
        elif next_language == "text":
            outputs.append(run_commands(command, code) if language == "sh" else run_python(code))
            if "(measured time)" in shown:  # its rows depend on the machine
                shown = shown.splitlines()[0]
            for piece in shown.split("...\n"):
                assert without_figures(piece) in without_figures(outputs[-1])
    assert outputs
    if page.stem == "models":
        _, timed, chosen = outputs
        assert "has times for 30 of 30 trials" in timed
        assert (
            chosen.count(" of 3 ") == 10 == chosen.count("# 1. ") <= chosen.count("_tile_shapes(")
        )


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == []


def test_the_source_names_only_pages_that_exist():
    files = [*ROOT.glob("farm/**/*.py"), *ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("*.yml")]
    texts = "".join(file.read_text(encoding="utf-8") for file in files)
    named = set(re.findall(r"docs/([\w-]+\.md)", texts))
    assert named <= {page.name for page in MANUAL}
