"""tf.compat.v1.logging: the standard library's logger named "tensorflow"."""

import logging
from logging import DEBUG, ERROR, FATAL, INFO, WARN

__all__ = [
    "DEBUG",
    "ERROR",
    "FATAL",
    "INFO",
    "WARN",
    "debug",
    "error",
    "fatal",
    "get_verbosity",
    "info",
    "log",
    "set_verbosity",
    "vlog",
    "warn",
    "warning",
]

_logger = logging.getLogger("tensorflow")

debug, info, error, fatal = _logger.debug, _logger.info, _logger.error, _logger.critical
warn = warning = _logger.warning
log = vlog = _logger.log
get_verbosity = _logger.getEffectiveLevel


def set_verbosity(v: int | str) -> None:
    """Sets the least level of the messages that are shown."""
    _logger.setLevel(v)
    if not _logger.hasHandlers():
        _logger.addHandler(logging.StreamHandler())
