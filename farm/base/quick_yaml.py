"""Composes a large YAML file with libyaml, which is about ten times as fast as ruamel.

libyaml reads YAML 1.1, so it is given only text on whose syntax both versions agree, and ruamel
still says what each scalar means. Any other file, and every error, is left to ruamel.
"""

import re
from functools import cache
from typing import Any

import yaml as libyaml
from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

_DOUBTFUL = re.compile(
    r"""[^\n\ -~\xa1-\u2027\u202a-\ud7ff]  # tabs, other line breaks, and rare characters
    | ^% | ^--- | ^\.\.\.                  # directives, and several documents
    | \? | \\[^"\\]                        # explicit keys, and escapes
    | [&*][\w-]+[^\w\s,\]}-]               # YAML 1.2 allows more characters in an anchor's name
    | :[][{},] | [][{},\s]: | ["']:\S      # a colon that may or may not end a key
    | [^\s]\#                              # a comment with no space before it
    """,
    re.MULTILINE | re.VERBOSE,
)


class _DoubtfulError(Exception):
    pass


def compose(text: str, yaml: YAML, max_depth: int) -> Node | None:
    """The node that `yaml` would compose of a file that holds one mapping, or None."""
    if not libyaml.__with_libyaml__ or _DOUBTFUL.search(text):
        return None
    parser = libyaml.CBaseLoader(text)
    anchors: dict[str, Node] = {}

    @cache
    def tag(kind: type[Node], value: str | None, implicit: object) -> Any:
        return yaml.resolver.resolve(kind, value, implicit)

    def node_at(event: Any, depth: int) -> Node:
        kind = type(event)
        if kind is libyaml.AliasEvent:
            return anchors[event.anchor]
        if event.tag or event.anchor in anchors or depth > max_depth:
            raise _DoubtfulError
        node: Node
        if kind is libyaml.ScalarEvent:
            if event.style in ("|", ">") or not (event.style or event.value):
                raise _DoubtfulError
            its_tag = tag(ScalarNode, event.value, event.implicit)
            node = ScalarNode(its_tag, event.value, event.start_mark, event.end_mark)
        else:
            items = []
            while not isinstance(inner := parser.get_event(), libyaml.CollectionEndEvent):
                items.append(node_at(inner, depth + 1))
            if kind is libyaml.SequenceStartEvent:
                node = SequenceNode(tag(SequenceNode, None, True), items, event.start_mark)
            else:
                pairs = list(zip(items[::2], items[1::2], strict=True))
                node = MappingNode(tag(MappingNode, None, True), pairs, event.start_mark)
        if event.anchor and anchors.setdefault(event.anchor, node) is not node:
            raise _DoubtfulError
        return node

    try:
        parser.get_event(), parser.get_event()  # the starts of the stream and of the document
        if not isinstance(first := parser.get_event(), libyaml.MappingStartEvent):
            return None
        root = node_at(first, 0)
        parser.get_event()
        return root if isinstance(parser.get_event(), libyaml.StreamEndEvent) else None
    except (libyaml.YAMLError, _DoubtfulError, KeyError):
        return None
