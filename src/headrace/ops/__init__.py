"""Op definitions, a file per family. The registry imports families until it finds the op it needs.

Gradients and bodies use ops of every family, so families refer to each other as modules
(`movement.reshape`) and only inside functions. Factories such as `elementwise_op` live in modules
that define no op, and are imported by name.
"""

import os

_EVERYDAY = ["operators", "indexing", "variables"]
_FILES = sorted(name for name in os.listdir(__path__[0]) if name[0] != "_")

# The modules, with those that every program needs first.
FAMILIES = [f"{__name__}.{name.removesuffix('.py')}" for name in _EVERYDAY + _FILES]
