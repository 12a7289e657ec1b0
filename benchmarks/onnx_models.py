"""Exports models to ONNX with both of PyTorch's exporters, and compiles those files.

A row holds if its result matches onnxruntime's, and its predicted time is at most 15% above that
of the same model under `torch.compile`. Needs both extras, transformers and onnxscript.
"""

import argparse
import json
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

import ttc

MOST_TIME, MOST_ERROR = 1.15, 0.01


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.model(*args)[0]


def resnet(batch: int) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    # White noise makes a poor test of a trained network.
    images = torch.nn.functional.interpolate(torch.randn(batch, 3, 12, 12), 224, mode="bicubic")
    return model, {"pixel_values": images}


def bert(batch: int) -> tuple[torch.nn.Module, dict[str, torch.Tensor]]:
    model = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    mask = torch.arange(128) < torch.randint(64, 128, (batch, 1))
    tokens = torch.randint(1000, 9000, (batch, 128))
    return model, {"input_ids": tokens, "attention_mask": mask.long()}


def export(model: torch.nn.Module, inputs: dict, path: Path, dynamo: bool) -> None:
    """With a dynamic batch, so that the file has the usual shape arithmetic."""
    axes = {name: {0: "batch"} for name in inputs}
    dynamic = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        args, names = tuple(inputs.values()), list(inputs)
        torch.onnx.export(
            model, args, path, input_names=names, dynamo=dynamo, verbose=False, **dynamic
        )


def measure(path: Path, inputs: dict, options: dict) -> tuple[ttc.Report, float]:
    """The report, and the relative RMS error against onnxruntime."""
    arrays = {name: tensor.numpy() for name, tensor in inputs.items()}
    [want] = onnxruntime.InferenceSession(path).run(None, arrays)
    shapes = {name: array.shape for name, array in arrays.items()}
    report = ttc.compile(path, input_shapes=shapes, **options).profile(*arrays.values())
    return report, float(np.linalg.norm(report.outputs[0] - want) / np.linalg.norm(want))


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="regular expression on the models' names")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--options", type=json.loads, default={}, help="compile options, as JSON")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{'':8}{'by way of':18}{'predicted us':>13}{'ratio':>7}{'launches':>10}{'error':>9}")
    failed = 0
    for build in (each for each in (resnet, bert) if re.search(args.match, each.__name__)):
        torch.manual_seed(0)
        inner, inputs = build(args.batch)
        model = FirstOutput(inner).eval()
        with ttc.profile() as base:
            torch.compile(model, backend="ttc", fullgraph=True, options=args.options)(
                *inputs.values()
            )

        def row(way: str, report: ttc.Report, rest: str = "") -> None:
            times = f"{report.device_ns / 1e3:13.0f}{report.device_ns / base.device_ns:7.2f}"
            print(f"{build.__name__:8}{way:18}{times}{len(report.programs):10}{rest}", flush=True)  # noqa: B023

        row("torch.compile", base)
        for way, dynamo in (("ONNX, Dynamo", True), ("ONNX, TorchScript", False)):
            with tempfile.TemporaryDirectory() as folder:
                export(model, inputs, path := Path(folder, "model.onnx"), dynamo)
                report, error = measure(path, inputs, args.options)
            holds = error <= MOST_ERROR and report.device_ns <= MOST_TIME * base.device_ns
            row(way, report, f"{error:9.1e}{'' if holds else ' FAIL'}")
            failed += not holds
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
