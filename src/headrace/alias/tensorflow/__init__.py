"""Stands in for TensorFlow: importing it gives the `headrace` module itself."""

import sys

import headrace
from headrace.api._loading import NamespaceImporter

NamespaceImporter(__name__).install()
sys.modules[__name__] = headrace
