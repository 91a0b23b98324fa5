"""The parts of a report, free of any markup: both templates draw the same list of them."""

from dataclasses import dataclass, field


class Name(str):
    """A variant, a setting or a file, to be set as code."""


class Strong(str):
    """To be set in bold."""


Text = list[str]  # a run of plain strings, names and strong words


@dataclass
class Title:
    text: str
    subtitle: str


@dataclass
class Heading:
    level: int
    text: str


@dataclass
class Paragraph:
    text: Text


@dataclass
class Bullets:
    items: list[Text]
    is_small: bool = False


@dataclass
class Cell:
    text: str
    detail: str = ""  # in smaller type
    tone: str = ""  # a verdict or status, for its colour


@dataclass
class Table:
    header: list[str]  # none for a table of names and values
    rows: list[list[Cell]]
    numeric: range = range(0)  # the columns that are aligned right
    flexible: list[int] = field(default_factory=list)  # those that share the spare width
    highlighted: int | None = None


@dataclass
class Figure:
    path: str
    caption: str


@dataclass
class Command:
    text: str


Block = Title | Heading | Paragraph | Bullets | Table | Figure | Command
