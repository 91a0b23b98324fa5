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
    leads_on: bool = False  # stays on the page of what follows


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
    widths: dict[int, float] = field(default_factory=dict)  # column → share of the spare width
    highlighted: int | None = None

    @classmethod
    def of_facts(cls, facts: dict[str, Cell]) -> "Table":
        return cls([], [[Cell(Strong(name)), cell] for name, cell in facts.items()], widths={1: 1})


@dataclass
class Figure:
    path: str
    caption: str


@dataclass
class Command:
    text: str


Block = Title | Heading | Paragraph | Bullets | Table | Figure | Command
