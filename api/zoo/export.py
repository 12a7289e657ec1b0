"""Writes a stage of a model as files that `ttc run` and `ttc compile` take."""

import os
import warnings
from pathlib import Path

import jax
import numpy as np

from ttc import models
from ttc.models.errors import optional
from ttc.runtime import array_files, files
from ttc.runtime.errors import InvalidInputError
from ttc.zoo import stages
from ttc.zoo.generation import context_for
from ttc.zoo.trial import NEW_TOKENS, Request


def write(request: Request, kind: str, module: Path) -> tuple[Path, Path, Path]:
    """The module, its weights and its inputs."""
    if module.suffix != ".mlir":
        raise InvalidInputError(f"{module}: the name must end in .mlir")
    paths = module, module.with_suffix(".safetensors"), module.with_suffix(".inputs.npz")
    if paths[1].match("model*.safetensors") and os.path.exists(module.with_name("config.json")):
        raise InvalidInputError(
            f"{paths[1]} would replace or join the weights of the checkpoint in that folder; "
            "give another name with -o"
        )
    serialize = optional("safetensors.numpy").save
    inputs = request.inputs(model := request.open())
    if not isinstance(model, models.Decoder):
        if kind != "forward":
            raise InvalidInputError(f"{request.name} has no cache, and so no {kind} stage")
        stage = stages.forward(model, inputs)
    elif kind == "forward":
        if request.new_tokens is not None:
            warnings.warn("--tokens had no effect: the forward stage has no cache", stacklevel=1)
        length = inputs[0].shape[1]
        padding = context_for(model, length, 1, request.context or length) - length
        stage = stages.forward(model, [np.pad(inputs[0], ((0, 0), (0, padding)))])
    else:
        if request.new_tokens is not None and request.context is not None:
            warnings.warn("--tokens had no effect: --context sizes the cache", stacklevel=1)
        batch, length = inputs[0].shape
        context = context_for(model, length, request.new_tokens or NEW_TOKENS, request.context)
        stage = (stages.prefill if kind == "prefill" else stages.decode)(model, batch, context)
        given = min(length, stage.inputs[0].shape[1])
        stage.inputs[0][:, :given] = inputs[0][:, :given]
    with files.replacing(module) as file:
        file.write(stage.lower().as_text(debug_info=True).encode())
    with files.replacing(paths[1]) as file:
        file.write(serialize(model.weights))
    array_files.write_arrays(paths[2], [np.asarray(leaf) for leaf in jax.tree.leaves(stage.inputs)])
    return paths
