"""One HTML file that holds its charts and their library, and may fetch nothing."""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from farm.base.errors import InputError
from farm.base.output import checked_output, is_stream
from farm.base.text import printable

Figure = dict[str, Any]  # plotly's data and layout


def label(*lines: str) -> str:
    """Text for plotly, which reads tags and entities in its labels."""
    return "<br>".join(escape(printable(line), quote=False) for line in lines if line)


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
        self._body += (f"<p>{escape(paragraph)}</p>" for paragraph in paragraphs)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
    ) -> None:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(
                f"<{tag}{' class=number' * (index in right)}>{escape(cell)}</{tag}>"
                for index, cell in enumerate(cells)
            )

        lines = "\n".join([line("th", header), *(line("td", row) for row in rows)])
        self._body.append(f"<div class=table><table>{lines}</table></div>")

    def figure(self, caption: str, figure: Figure, *, small: bool = False) -> None:
        self._body.append(
            f"<figure{' class=small' * small}><figcaption>{escape(caption)}</figcaption>"
            f'<div id=figure{len(self._figures)} style="height:{figure["layout"]["height"]}px">'
            "</div></figure>"
        )
        self._figures.append(figure)

    def html(self) -> str:
        from plotly.offline import get_plotlyjs

        template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
        return template.substitute(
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
