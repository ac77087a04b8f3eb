"""Op definitions, a file per family. Importing the package registers them all.

Gradients and bodies use ops of every family, so families refer to each other as modules
(`movement.reshape`) and only inside functions. Factories such as `elementwise_op` live in modules
that define no op, and are imported by name.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
