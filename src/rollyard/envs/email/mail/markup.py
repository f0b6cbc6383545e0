"""Converting an HTML message to plain text."""

import re
from html.parser import HTMLParser

_HIDDEN = {"script", "style", "title"}
_BLOCKS = {
    *("p", "div", "br", "hr", "li", "tr", "ol", "ul", "dl", "dt", "dd", "table", "blockquote"),
    *("pre", "h1", "h2", "h3", "h4", "h5", "h6"),
}
_SEPARATORS = dict.fromkeys(_BLOCKS, "\n") | {"td": " ", "th": " "}
_NO_CHARACTER = re.compile(r"&#\d{20,};?")
"""The parser raises on a character reference of thousands of digits."""


def plain_text(html: str) -> str:
    """Return the text that a reader would see, with a line for each block."""
    parser = _TextParser()
    # As in a browser, markup that is never closed hides the rest. `close` would go back over it,
    # in quadratic time. The last space ends any character reference.
    parser.feed(_NO_CHARACTER.sub("", " ".join(html.split())) + " ")
    lines = (" ".join(line.split()) for line in "".join(parser.pieces).split("\n"))
    return "\n".join(filter(None, lines))


class _TextParser(HTMLParser):
    """A parser that collects the visible text in `pieces`."""

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden = self._hidden or tag in _HIDDEN
        self.pieces.append(_SEPARATORS.get(tag, ""))

    def handle_endtag(self, tag: str) -> None:
        self._hidden = self._hidden and tag not in _HIDDEN
        self.pieces.append(_SEPARATORS.get(tag, ""))

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.pieces.append(data)

    def parse_marked_section(self, i: int, report: object = True) -> int:
        """Skip `<![...>` as a browser does. Older Pythons raise on a keyword they do not know."""
        return self.parse_bogus_comment(i)
