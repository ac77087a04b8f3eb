"""Tables for the terminal. Their text comes from models, so none of it is read as markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from headrace.cli.commands import plain


def heading(text: str, style: str = "bold") -> None:
    Console().print(Text(plain(text), style), soft_wrap=True)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    shown = Table(box=box.SIMPLE_HEAD)
    for column in columns:
        shown.add_column(column, overflow="fold")
    for row in rows:
        shown.add_row(*(Text("\n".join(map(plain, str(cell).split("\n")))) for cell in row))
    Console().print(shown)


def shape_text(shape: Sequence[int | None] | None) -> str:
    if shape is None:
        return "unknown"
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
