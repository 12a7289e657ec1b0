"""Predicted times of unmodified models with and without pipelines. Needs the `torch` extra,
transformers and flax. The weights are random, in the shapes of the published models.
"""

import argparse
import os
import re
import time

os.environ["JAX_PLATFORMS"] = "cpu"

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import torch
import transformers as hf

import ttc


def of_flax(make, *shape):
    """`make` gives the module for a type. Its initializers need f32."""
    x, module = jax.random.normal(jax.random.key(0), shape, jnp.bfloat16), make(jnp.bfloat16)
    parameters = make(jnp.float32).init(jax.random.key(1), x)
    parameters = jax.tree.map(lambda weight: weight.astype(jnp.bfloat16), parameters)
    lowered = jax.jit(lambda x: module.apply(parameters, x)).lower(x)

    def run(options):
        report = ttc.compile(lowered, **options).profile(np.asarray(x))
        return report, report.outputs[0].astype(np.float32)

    return run, np.asarray(module.apply(parameters, x), np.float32)


@torch.no_grad()
def of_torch(model, given):
    expected, model = model.eval()(given)[0].numpy(), model.bfloat16()

    @torch.no_grad()
    def run(options):
        torch.compiler.reset()
        compiled = torch.compile(model, backend="ttc", fullgraph=True, options=options)
        with ttc.profile() as report:
            output = compiled(given.bfloat16() if given.is_floating_point() else given)[0]
        return report, output.float().numpy()

    return run, expected


def recurrent(cell):
    """Two layers of 256 units over 64 steps."""

    def make(dtype):
        return nn.Sequential([nn.RNN(cell(256, dtype=dtype, param_dtype=dtype)) for _ in range(2)])

    return of_flax(make, 32, 64, 256)


def encoder(width, layers, heads):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width}
    return sizes | {"num_hidden_layers": layers, "num_attention_heads": heads}


def bert(*sizes, tokens):
    return of_torch(
        hf.BertModel(hf.BertConfig(**encoder(*sizes))), torch.randint(9000, (1, tokens))
    )


def gpt2():
    return of_torch(hf.GPT2Model(hf.GPT2Config(use_cache=False)), torch.randint(9000, (1, 32)))


def picture(model):
    return of_torch(model, torch.randn(1, 3, 224, 224))


RESNET_18 = {"layer_type": "basic", "depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
MODELS = {
    "flax_gru": lambda: recurrent(nn.GRUCell),
    "flax_lstm": lambda: recurrent(nn.OptimizedLSTMCell),
    "bert_tiny_32": lambda: bert(128, 2, 2, tokens=32),
    "bert_mini_128": lambda: bert(256, 4, 4, tokens=128),
    "minilm_l6_32": lambda: bert(384, 6, 12, tokens=32),
    "bert_base_32": lambda: bert(768, 12, 12, tokens=32),
    "gpt2_32": gpt2,
    "deit_tiny": lambda: picture(hf.ViTModel(hf.ViTConfig(**encoder(192, 12, 3)))),
    "resnet_18": lambda: picture(hf.ResNetModel(hf.ResNetConfig(**RESNET_18))),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="regular expression on the models' names")
    parser.add_argument("--target", default="p150")
    args = parser.parse_args()
    headings = "one by one us", "launches", "spatial us", "launches", "speed-up", "correlation"
    print(f"{'':14}", *(f"{heading:>14}" for heading in (*headings, "CPU s")))
    for name in (name for name in MODELS if re.search(args.match, name)):
        torch.manual_seed(0)
        (run, expected), cells, times, seconds = MODELS[name](), [], [], []
        for spatial in (False, True):
            start = time.process_time()
            report, output = run({"target": args.target, "spatial": spatial})
            seconds.append(f"{time.process_time() - start:.0f}")
            times.append(report.device_ns)
            cells += [f"{report.device_ns / 1e3:.1f}", len(report.programs)]
        correlation = np.corrcoef(output.ravel(), expected.ravel())[0, 1]
        cells += [f"{times[0] / times[1]:.2f}", f"{correlation:.4f}", ", ".join(seconds)]
        print(f"{name:14}", *(f"{cell:>14}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
