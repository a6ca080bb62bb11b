"""NIXL's module nixl.logging: loggers that print to standard output, at NIXL_LOG_LEVEL."""

import logging
import os
import sys

__all__ = ["get_logger", "setup_logging"]

_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "WARN": logging.WARNING,
    "WARNING": logging.WARNING,
    "ERROR": logging.ERROR,
    "FATAL": logging.CRITICAL,
}


def setup_logging() -> None:
    """It leaves alone a logger "nixl" that has a handler."""
    logger = logging.getLogger("nixl")
    if not logger.handlers:
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.propagate = False
        word = os.environ.get("NIXL_LOG_LEVEL", "").strip().upper()
        logger.setLevel(_LEVELS.get(word, logging.INFO))


def get_logger(name: str) -> logging.Logger:
    setup_logging()
    return logging.getLogger("nixl").getChild(name.lstrip("_"))
