"""What a notebook shows of each result."""

import re
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import duckdb
import pyarrow as pa
import pytest

import farm
from farm.base import display
from farm.report.notebook import html_of
from farm.store.sql import hide_progress_bar
from farm.store.store import Store

NAME = "<script>alert(1)</script>"
SWEEP = {"op": "relu", "name": NAME, "shapes": {"i": (8, 16), "j": 64}, "tiles": [(8, 64), (4, 64)]}


def cells(html):
    return re.findall(r"<td[^>]*>([^<]*)", html)


@pytest.mark.slow
def test_results_show_as_tables_in_which_users_text_stays_text(workspace, warm_starts):
    job = {"name": NAME, "verify": "none", "sweeps": [SWEEP]}
    run = farm.submit(job, local=True)
    best = farm.query("FROM best").to_pylist()
    assert {f"{row['runtime_us']:,.2f}" for row in best} <= set(cells(run._repr_html_()))
    exported = farm.export(top=1)
    assert "relu" in exported.job()
    others = (farm.summary(), farm.compare("latest", "latest"), farm.dry_run(job, local=True))
    for result in (run, exported, farm.dispatch(over="i", local=True), *others):
        html = result._repr_html_()
        assert cells(html) and "<script" not in html and len(repr(result)) < 600
    assert "&lt;script&gt;" in run._repr_html_() and "<table of 2 rows>" in repr(others[0])

    step = farm.submit(job | {"sweeps": [SWEEP | {"count": 3}]}, local=True)
    assert f"{3 * sum(row['runtime_us'] for row in best):,.2f}" in cells(step._repr_html_())
    assert "&lt;script&gt;" in "".join(cells(farm.compare("latest", "latest")._repr_html_()))
    Store().remove_run(step.run_id)
    assert step.run_id in cells(step._repr_html_())


def test_a_long_wide_table_is_cut_and_says_so():
    table = pa.table({f"<c{n}>": ["x" * 999] * 1000 for n in range(40)})
    html = html_of(table)
    assert len(cells(html)) == 25 * 30 and max(map(len, cells(html))) < 210 and "<c1>" not in html
    assert "The first 25 of 1,000 rows, without the columns &lt;c30&gt;" in html


@pytest.mark.parametrize("is_taken", [False, True])
def test_ipython_learns_to_show_arrows_tables_unless_it_has_a_way(monkeypatch, is_taken):
    lookup = {"lookup_by_type.side_effect": None if is_taken else KeyError}
    html, plain, printer = Mock(**lookup), Mock(**lookup), Mock()
    known = SimpleNamespace(formatters={"text/html": html, "text/plain": plain})
    shell = SimpleNamespace(display_formatter=known)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    display.displayed(type("Result", (), {}))
    assert html.for_type_by_name.called == plain.for_type_by_name.called == (not is_taken)
    if not is_taken:
        table = pa.table({"a": [7], "b": ["x"]})
        assert cells(html.for_type_by_name.call_args.args[2](table)) == ["7", "x"]
        plain.for_type_by_name.call_args.args[2](table, printer, False)
        printer.text.assert_called_once_with("a  b\n7  x")


def test_a_query_needs_no_progress_bar():
    refusal = duckdb.InvalidInputException("required package 'ipywidgets' is missing")
    connection = Mock(**{"execute.side_effect": refusal})
    hide_progress_bar(connection)
    connection.execute.assert_called_once()
