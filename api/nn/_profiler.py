"""The predicted time of each launch on a device."""

from typing import Any

from ttc.nn._calls import checked
from ttc.nn._device import Device
from ttc.runtime.reports import Report

__all__ = ["get_report", "start", "stop"]


@checked(name="experimental.profiler.start")
def start(device: Device) -> None:
    """Forget the last report and begin a new one."""
    device._profile, device._profiling = Report(), True


@checked(name="experimental.profiler.stop")
def stop(device: Device) -> None:
    device._profiling = False


@checked(name="experimental.profiler.get_report")
def get_report(device: Device) -> list[dict[str, Any]]:
    """A row for each launch, with `name`, `duration_us` and all else that `ttc profile` gives."""
    rows = device._profile.summary()["programs"]
    return [row | {"duration_us": row["device_ns"] / 1e3} for row in rows]
