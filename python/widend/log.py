"""Loggers that write a level's letter, the time and the place before each message."""

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_FORMAT = "%(levelname).1s%(asctime)s %(process)d %(pathname)s:%(funcName)s:%(lineno)d] %(message)s"


def get_logger(
    name: str | None = None,
    filename: str | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    """Returns the logger `name`. The first call for a name sets its `level` and where it writes.

    That is standard error, or else `filename`, which is opened with `filemode`, by default 'a'.
    """
    logger = logging.getLogger(name)
    if name is not None and not any(handler.name == __name__ for handler in logger.handlers):
        handler = (
            logging.FileHandler(filename, filemode or "a", "utf-8")
            if filename
            else logging.StreamHandler()
        )
        handler.name = __name__
        handler.setFormatter(logging.Formatter(_FORMAT, "%m%d %H:%M:%S"))
        logger.addHandler(handler)
        logger.setLevel(level)
    return logger


getLogger = get_logger
