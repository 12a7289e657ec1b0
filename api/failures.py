"""Keeps the promise that whatever goes wrong in ttc is a `ttc.Error`."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ttc.runtime.errors import Error, InternalError, InvalidInputError, UnsupportedError


@contextmanager
def as_errors() -> Iterator[None]:
    try:
        yield
    except (Error, Warning, BrokenPipeError):
        raise
    except MemoryError as error:
        raise UnsupportedError(f"the host ran out of memory: {error}") from None
    except OSError as error:
        place = "" if error.filename is None else f"{error.filename}: "
        raise InvalidInputError(f"{place}{error.strerror or error}") from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        raise InternalError(f"a bug in ttc: {type(error).__name__} at {place}: {error}") from error
