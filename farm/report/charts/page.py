"""One HTML file that holds its charts and their library, and may fetch nothing."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from farm.base.errors import InputError
from farm.base.output import checked_output, is_stream
from farm.base.text import printable

Figure = dict[str, Any]  # plotly's data, layout and config, and `names` for page.js to place

COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#5b3a9b", "#222"),
    *("#7f4f24", "#8a9a00", "#e0218a", "#9d0208"),
)
_UNFOLDED_ROWS = 30  # of a table; a click shows the rest
_QUOTED_NAME = re.compile("`([^`]+)`")
_GREY = "#9aa5b1"
_LONG_CELL = 40  # characters; a narrow window scrolls rather than squeeze such a text


class Bar(NamedTuple):
    name: str
    length: float
    figure: str  # written at its end
    kind: str = ""  # bars of one kind share a colour
    note: str = ""  # written under its name


def label(*lines: str) -> str:
    """Text for plotly, which reads tags and entities in its labels."""
    return "<br>".join(escape(printable(line), quote=False) for line in lines if line)


def _prose(text: str) -> str:
    return _QUOTED_NAME.sub(r"<code>\1</code>", escape(text))


class Page:
    """Every method takes plain text."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._body: list[str] = []
        self._links: list[str] = []
        self._figures: list[Figure] = []

    def section(self, title: str) -> None:
        anchor = f"section{len(self._links)}"
        self._links.append(f'<a href="#{anchor}">{escape(title)}</a>')
        self._body.append(f'<h2 id="{anchor}">{escape(title)}</h2>')

    def text(self, *paragraphs: str) -> None:
        self._body += (f"<p>{_prose(paragraph)}</p>" for paragraph in paragraphs if paragraph)

    def lead(self, text: str) -> None:
        self._body.append(f"<p class=lead>{escape(text)}</p>")

    def alert(self, text: str) -> None:
        self._body.append(f"<p class=alert>{_prose(text)}</p>")

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[str]],
        right: Collection[int] = (),
        caption: str = "",
        closing: Sequence[Sequence[str]] = (),
    ) -> None:
        """The `closing` rows, such as a total, show even while a long table is folded."""

        def line(tag: str, cells: Sequence[str], is_folded: bool = False) -> str:
            kinds = [
                " class=number" if at in right else " class=long" * (len(cell) > _LONG_CELL)
                for at, cell in enumerate(cells)
            ]
            pairs = zip(kinds, map(escape, cells), strict=True)
            start = f"<tr{' class=more' * is_folded}>"
            return start + "".join(f"<{tag}{kind}>{text}</{tag}>" for kind, text in pairs)

        body = [line("td", row, at >= _UNFOLDED_ROWS) for at, row in enumerate(rows)]
        lines = "\n".join([line("th", header), *body, *(line("td", row) for row in closing)])
        fold = f"<details><summary>All {len(body):,} rows</summary></details>"
        fold *= len(body) > _UNFOLDED_ROWS
        self._body += [f"<div class=caption>{escape(caption)}</div>"] * bool(caption)
        self._body.append(f"<div class=table><table>{lines}</table>{fold}</div>")

    def bars(
        self,
        caption: str,
        bars: Sequence[Bar],
        kinds: Sequence[str],
        legend: str = "",
        longest: float = 0,
    ) -> None:
        """A bar chart. It is plain HTML, so its names wrap, and it shows before plotly has loaded.

        The `kinds` take the colours in order. With a `legend`, those that occur are listed.
        """
        if not bars:
            return
        colours = {kind: COLOURS[at % len(COLOURS)] for at, kind in enumerate(kinds)}
        longest = max(longest, *(bar.length for bar in bars)) or 1
        cells = (
            f"<div class=name>{escape(bar.name)}"
            + f"<small>{escape(bar.note)}</small>" * bool(bar.note)
            + f'</div><div class=bar><i style="--share:{bar.length / longest:.4f};'
            f'background:{colours.get(bar.kind, _GREY)}"></i>{escape(bar.figure)}</div>'
            for bar in bars
        )
        used = {bar.kind for bar in bars}
        keys = "".join(
            f'<i style="background:{colours[kind]}"></i>{escape(kind)}'
            for kind in kinds
            if legend and kind in used
        )
        room = max(len(bar.figure) for bar in bars)
        self._body.append(
            f"<figure class=chart><figcaption>{escape(caption)}</figcaption>"
            f'<div class=bars style="--figure:{room}ch">{"".join(cells)}</div>'
            + f"<p class=legend>{escape(legend)}{keys}</p>" * bool(keys)
            + "</figure>"
        )

    def figure(
        self, caption: str, figure: Figure, *, small: bool = False, least_px: int = 0
    ) -> None:
        size = f"height:{figure['layout']['height']}px;min-width:{least_px}px"
        self._body.append(
            f"<figure{' class=small' * small}><figcaption>{escape(caption)}</figcaption>"
            f"<div{' class=wide' * bool(least_px)}>"
            f'<div id=figure{len(self._figures)} style="{size}"></div></div></figure>'
        )
        self._figures.append(figure)

    @contextmanager
    def card(self) -> Iterator[None]:
        """What is added in this block stays together, beside another card if there is room."""
        self._body.append("<div class=card>")
        yield
        self._body.append("</div>")

    @contextmanager
    def folded(self, title: str, is_open: bool) -> Iterator[None]:
        """What is added in this block is shown or hidden on a click."""
        self._body.append(f"<details{' open' * is_open}><summary>{escape(title)}</summary>")
        yield
        self._body.append("</details>")

    def html(self) -> str:
        from plotly.offline import get_plotlyjs

        template, script = (
            files(__package__).joinpath(name).read_text(encoding="utf-8")
            for name in ("page.html", "page.js")
        )
        return Template(template).substitute(
            script=script,
            title=escape(self._title),
            links=" ".join(self._links) if len(self._links) > 1 else "",
            body="\n".join(self._body),
            plotly=get_plotlyjs(),
            figures=json.dumps(self._figures, separators=(",", ":")).replace("<", "\\u003c"),
        )


def output_path(name: str | Path, suffix: str) -> Path:
    """`name` with this suffix, checked before any slow work. A pipe or device keeps its name."""
    path = Path(os.path.expanduser(name)).absolute()
    if str(name).endswith(os.sep) or not os.path.basename(name).strip("."):
        raise InputError(f"the output {str(name)!r} is a folder; name a file in it")
    if is_stream(path):
        return path
    stem = path.stem if path.suffix.lower() in (".html", ".json") else path.name
    return checked_output(path.with_name(stem + suffix))
