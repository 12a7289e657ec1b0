from collections.abc import Callable

def connect(handler: Callable[[int, int, int], int], main_thread: int, /) -> tuple[int, int, int]:
    """Return the addresses of a function that succeeds, of Event_IsReady and of Event_OnReady."""

def entry_address(slot: int, only_frees: bool, /) -> int: ...
def capsule(table: bytes, /) -> object: ...
