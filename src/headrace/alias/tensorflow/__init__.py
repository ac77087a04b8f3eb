"""Stands in for TensorFlow: importing it gives the `headrace` module itself."""

import sys

import headrace
from headrace.alias._for_keras.importer import AliasImporter

AliasImporter(__name__).install()
sys.modules[__name__] = headrace
