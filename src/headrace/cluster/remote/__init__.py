"""Tasks in other processes and on other machines, as actors of a Ray cluster."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ImportError('A cluster runs on Ray. Install it with: pip install "headrace[ray]"')
