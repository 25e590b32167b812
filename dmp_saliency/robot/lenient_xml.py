"""Parses XML with the tolerance of urdfdom's TinyXML, which a conforming parser lacks.

TinyXML knows no namespaces, and accepts '--' in comments, bare '&' and '<' in attributes, and text
or a declaration anywhere. Python's HTML tokenizer does too, so only the nesting is checked here.
"""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, ParseError, SubElement

COMMENT_OR_CDATA = re.compile(r"<!--.*?-->|<!\[CDATA\[.*?\]\]>", re.DOTALL)


class _ElementBuilder(HTMLParser):
    # In HTML, <script>, <title> and others contain raw text.
    CDATA_CONTENT_ELEMENTS = RCDATA_CONTENT_ELEMENTS = ()  # type: ignore[assignment,misc,unused-ignore]

    def __init__(self) -> None:
        super().__init__()
        self.open_elements = [Element("")]

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # The tokenizer converts names to lower case, but XML is case-sensitive.
        name = (self.get_starttag_text() or "")[1 : 1 + len(tag)]
        attributes = {key: value or "" for key, value in attrs}
        self.open_elements.append(SubElement(self.open_elements[-1], name, attributes))

    def handle_endtag(self, tag: str) -> None:
        expected = self.open_elements.pop().tag
        if expected.lower() != tag:
            raise ParseError(f"</{tag}> on line {self.getpos()[0]} does not close <{expected}>")


def parse_xml(text: str) -> Element:
    """Return an element whose children are the top-level elements, without text content.

    Raises ParseError if the elements are not properly nested, as in a truncated document.
    """
    builder = _ElementBuilder()
    builder.feed(COMMENT_OR_CDATA.sub(lambda match: "\n" * match[0].count("\n"), text))
    builder.close()
    document, *unclosed = builder.open_elements
    if unclosed:
        raise ParseError(f"<{unclosed[-1].tag}> is not closed")
    return document
