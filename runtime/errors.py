"""The errors that ttc raises. Each message names the cause and the place."""


class Error(Exception):
    """The base of every error that ttc raises."""


class InvalidInputError(Error):
    """A file, module, array or option is wrong."""


class UnsupportedError(Error):
    """The input is valid, but ttc or the card cannot run it."""


class OutOfMemoryError(UnsupportedError):
    """The card's DRAM or L1 is full."""


class DeviceFaultError(Error):
    """A kernel did what would hang or corrupt a real card."""


class InternalError(Error):
    """A bug in ttc."""


class NoBatchError(InvalidInputError):
    """A module cannot be split along its batch as asked."""
