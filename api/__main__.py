"""The process of the `ttc` command, which Ctrl-C ends quietly and at once."""

import _thread
import gc
import sys
import threading

_RETRY_SECONDS = 0.01


def _keep_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops what a finalizer raises, or JAX's callback after each garbage collection."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(_RETRY_SECONDS, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)


def run() -> None:
    sys.unraisablehook = _keep_interrupt
    try:
        from ttc.cli import main

        main()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        # Collecting a compilation's garbage at exit takes seconds. A script's may hold open files.
        if sys.argv[1:2] != ["script"]:
            gc.freeze()


if __name__ == "__main__":
    run()
