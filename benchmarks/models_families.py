"""A small random checkpoint of each family on the simulated chips, against transformers' logits.

Needs the extras `zoo` and `torch`, and transformers. Two users with prompts of different lengths
each get four tokens. Exits 1 if a model is further off than `--check` allows a product to be.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
import torch
import transformers
from models.families import FAMILIES, saved

from ttc import models
from ttc.runtime.model import Options
from ttc.zoo.generation import Generator

LENGTHS, TOKENS = (9, 37), 4
MOST_ERROR = 1e-2
MOST_QUANTISED_ERROR = 5e-2  # An activation near a tie rounds to another of its 8-bit levels.


def error(name, target, folder, users):
    """The greatest, as a share of the largest logit."""
    theirs, random = saved(name, folder), np.random.default_rng(0)
    prompts = [random.integers(0, 300, length).tolist() for length in LENGTHS[-users:]]
    model = models.find(str(folder)).load_model(dtype="float32", lazy=True)
    made = list(
        Generator(model, users, 64, max(LENGTHS), Options(target)).generate(prompts, TOKENS)
    )
    logits = np.stack([np.vstack([step.logits for step in steps]) for _, steps in made], 1)
    errors = []
    for row, prompt in enumerate(prompts):
        tokens = torch.tensor([[*prompt, *(int(each[row]) for each, _ in made[:-1])]])
        want = theirs(tokens).logits[0, -TOKENS:].numpy()
        errors.append(abs(logits[row] - want).max() / abs(want).max())
    return max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--targets", nargs="+", default=["p150", "quietbox2"])
    parser.add_argument("--users", type=int, choices=(1, 2), default=2)
    arguments, passed = parser.parse_args(), True
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.compiler.set_stance("force_eager")
    for name in arguments.families:
        for target in arguments.targets:
            with tempfile.TemporaryDirectory() as folder:
                found = error(name, target, Path(folder), arguments.users)
            holds = found <= (MOST_QUANTISED_ERROR if name.startswith("bitnet_") else MOST_ERROR)
            print(f"{'ok' if holds else 'MISS':5}{name:16}{target:11}{found:.2%}", flush=True)
            passed &= holds
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
