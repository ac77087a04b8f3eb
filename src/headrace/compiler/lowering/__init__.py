"""Says what each core op computes, in the loop IR, a file per family. Importing it lists them."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
