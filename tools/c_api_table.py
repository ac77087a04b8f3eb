"""Rewrites the table of functions at the end of docs/c-api.md from their declarations."""

from pathlib import Path

from headrace.capi import library, rendering

PAGE = Path(__file__).parents[1] / "docs/c-api.md"

if __name__ == "__main__":
    prose = PAGE.read_text().partition("### tensorflow/")[0]
    PAGE.write_text(prose + rendering.table(library.headers()))
