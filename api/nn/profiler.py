"""The predicted time of each launch on a device."""

from typing import Any

from ttc.nn.device import Device
from ttc.runtime.reports import Report

__all__ = ["get_report", "start", "stop"]


def start(device: Device) -> None:
    """Forget the last report and begin a new one."""
    device._profile, device._profiling = Report(), True


def stop(device: Device) -> None:
    device._profiling = False


def get_report(device: Device) -> list[dict[str, Any]]:
    """A row for each launch, with `name`, `duration_us` and all else that `ttc profile` gives."""
    return list(device._profile.summary()["programs"])
