"""`headrace capi build`."""

from __future__ import annotations

import argparse

from headrace.capi.building import build


def run(arguments: argparse.Namespace) -> None:
    build(arguments.directory)
