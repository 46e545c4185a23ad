"""HTML as a tree of elements. Strings only ever become text, so no name from the data can become markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None

MAX_ROWS = 200
_MAX_CHARACTERS = 60


def tag(name: str, /, *children: Content, **attributes: str) -> Element:
    """`tag("p.hint", ...)` is a p of the class hint. Children that are None are left out."""
    name, _, style_class = name.partition(".")
    element = Element(name, attributes | ({"class": style_class} if style_class else {}))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def shortened(text: str) -> str:
    """A long name with its middle left out."""
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}…{text[-half:]}"


def card(title: str, hint: str, *children: Content, wide: bool = False) -> Element:
    heading = tag("h2", title), tag("p.hint", hint) if hint else None
    return tag("section.wide" if wide else "section", *heading, *children)


def table(headings: Sequence[str], rows: Sequence[Sequence[Element | str]], text_columns: int) -> Element:
    """The first `text_columns` are set to the left, as prose is, and the others to the right."""
    left = set(range(text_columns))
    for index, cell in enumerate(rows[0] if rows else ()):
        if isinstance(cell, Element) and cell.get("class") == "prose":
            left.add(index)

    def line(name: str, cells: Iterable[Element | str]) -> Element:
        names = [f"{name}.text" if index in left else name for index in range(len(headings))]
        shown = (shortened(cell) if isinstance(cell, str) else cell for cell in cells)
        return tag("tr", *(tag(each, cell) for each, cell in zip(names, shown, strict=True)))

    lines = [line("th", headings), *(line("td", row) for row in rows[:MAX_ROWS])]
    more = tag("p.hint", f"And {len(rows) - MAX_ROWS:,} more.") if len(rows) > MAX_ROWS else None
    return tag("div.scroll", tag("table", *lines), more)
