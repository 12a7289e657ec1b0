"""Predicted throughput on an n150, beside that of Tenstorrent's hand-tuned models on a real one."""

import argparse
import os

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np

from ttc.models import ZOO, Decoder
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.zoo import stages

# Batch, tokens, and the vendor's samples or tokens a second, end to end, from models/README.md of
# tenstorrent/tt-metal at 9231910642. Its BERT-base is the backbone of Sentence-BERT.
CASES = {
    "resnet50": (16, None, 4700),
    "vit": (8, None, 1370),
    "bert": (8, 384, 433),
    "llama": (32, 128, 32 * 80.5),
}


def predict(name, options):
    (batch, tokens, _), loader = CASES[name], ZOO[name]
    model = loader.load_model("random")
    if isinstance(model, Decoder):
        stage = stages.decode(model, batch, tokens)
        inputs = stage.inputs[0], np.int32(tokens - 1), *jax.tree.leaves(stage.inputs[2])
    else:
        inputs = loader.load_inputs(model, batch=batch, tokens=tokens)
        stage = stages.forward(model, inputs)
    loaded, report = stages.Loaded(stage, options), Report(name)
    loaded.execute(loaded.upload(inputs), report, math=False)
    return report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--weight-dtype", default="bfp8_b")
    parser.add_argument("--fidelity", default="lofi")
    parser.add_argument("--precision", default="default")
    settings = vars(parser.parse_args())
    names = settings.pop("models")
    print(f"bf16 activations; {', '.join(f'{key} {value}' for key, value in settings.items())}")
    print(f"{'model':10}{'batch':>6}{'predicted/s':>13}{'vendor/s':>10}{'ratio':>7}")
    for name in names:
        batch, _, vendor = CASES[name]
        rate = batch / predict(name, Options("n150", **settings)).device_ns * 1e9
        print(f"{name:10}{batch:6}{rate:13,.0f}{vendor:10,.0f}{rate / vendor:7.2f}", flush=True)


if __name__ == "__main__":
    main()
