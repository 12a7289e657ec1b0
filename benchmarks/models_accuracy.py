"""The pretrained models on the simulated card, against Hugging Face transformers in f32.

Needs the extras `zoo` and `torch`, and transformers. Prints a line for each finding, and exits 1
if any misses its bar.
"""

import argparse
import copy
import os
import sys
from functools import partial

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
import torch
import transformers
from PIL import Image

import ttc
from ttc.models import ZOO
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.zoo import stages
from ttc.zoo.generation import Generator
from ttc.zoo.loaded import LoadedStage

PROMPTS = [
    "The capital of France is",
    "Once upon a time, there was a",
    "def fibonacci(n):",
    "In 1969, the first humans",
    "The best way to learn a new language is to",
]
MASKED = ["The capital of France is [MASK].", "She poured the [MASK] into a glass and drank it."]
TOKENS, CONTEXT = 20, 32
LEAST_COSINE = 0.999
LEAST_TOKEN_COSINE = 0.99
POSITIONS = "wpe.weight"
NEAR_TIE = 0.05
"""The most by which the reference's best logit may lead ours, for a change of token to pass."""


def cosine(got, expected):
    """The least over all rows."""
    a, b = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    return ((a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)).min()


def similar(what, got, expected):
    found = cosine(got, expected)
    return found >= LEAST_COSINE, f"{what}: cosine {found:.6f}"


def not_scalar(*loaded):
    names = [name for stage in loaded for name in stage.scalar_programs]
    return not names, f"scalar programs: {', '.join(names) or 'none'}"


def reference(kind, repository):
    return kind.from_pretrained(repository, dtype=torch.float32).eval()


def forward(model, inputs):
    loaded = LoadedStage(stages.forward(model, inputs), Options())
    return loaded, loaded.run(inputs, Report())


def greedy_tokens(loader, theirs, tokenizer):
    model = loader.load_model(dtype="float32")
    generator = Generator(model, 1, CONTEXT, CONTEXT, Options())
    for prompt in PROMPTS:
        (ids,) = loader.load_inputs(model, prompt=prompt)
        assert ids[0].tolist() == tokenizer(prompt).input_ids
        tokens = [token for [token], _ in generator.generate(ids, TOKENS)]
        # The reference reads our tokens, so that every step is compared even after a tie.
        logits = theirs(torch.tensor([[*ids[0], *tokens[:-1]]])).logits[0, -TOKENS:].numpy()
        leads = logits.max(-1) - logits[np.arange(TOKENS), tokens]
        ties = "".join(f"; token {n} by {leads[n]:.4f}" for n in np.flatnonzero(leads))
        same = f"{(leads == 0).sum()} of {TOKENS} tokens the same{ties}"
        yield leads.max() <= NEAR_TIE, f"f32 {prompt!r}: {same}"
    yield not_scalar(*generator.decode.compiled, *generator.prefill.compiled)


def logits_of_text(loader, theirs, tokenizer, draws):
    """Each prompt with the reference's own continuation, in one pass."""
    texts = []
    for prompt in PROMPTS:
        ids = tokenizer(prompt, return_tensors="pt")
        texts.append(theirs.generate(**ids, min_length=CONTEXT, max_length=CONTEXT)[0])
    tokens = torch.stack(texts)
    model, ids = loader.load_model(), tokens.numpy().astype(np.int32)
    loaded, (got,) = forward(model, [ids])
    expected = theirs(tokens).logits.numpy()
    ok, text = similar("bf16 logits of a text", *(x.reshape(len(x), -1) for x in (got, expected)))
    yield ok, text
    worst = cosine(got, expected)
    yield worst > LEAST_TOKEN_COSINE, f"bf16 logits of the worst token: cosine {worst:.4f}"
    narrow = copy.deepcopy(theirs).bfloat16()
    others = {
        "XLA": jax.jit(model.apply)(model.weights, ids),
        "transformers": narrow(tokens).logits.float(),
        "transformers with only its weights rounded": narrow.float()(tokens).logits,
    }
    found = (f"{name} {cosine(logits, expected):.4f}" for name, logits in others.items())
    yield None, f"the worst token of others in bf16: {', '.join(found)}"
    yield not_scalar(loaded)
    if draws and POSITIONS in model.weights:
        text = np.argmin([cosine(*pair) for pair in zip(got, expected, strict=True)])
        yield from spread(model, ids[text, None], expected[text, None], draws)


def spread(model, ids, expected, draws):
    """The worst token of one text, when the last bit of 2% of the position table is flipped."""
    table, rng = np.asarray(model.weights[POSITIONS]), np.random.default_rng(0)
    flips = rng.random((draws, *table.shape)) < 0.02
    tables = (table.view(np.uint16) ^ flips).view(table.dtype)
    rest = {name: array for name, array in model.weights.items() if name != POSITIONS}
    apply = jax.jit(lambda rest, table: model.apply({**rest, POSITIONS: table}, ids))
    executable = ttc.compile(apply.lower(rest, table), weights=rest)
    for name, run in {"ttc": lambda t: executable.run(t)[0], "XLA": partial(apply, rest)}.items():
        found = np.array([cosine(run(each), expected) for each in tables])
        above = f"{(found > LEAST_TOKEN_COSINE).sum()} above {LEAST_TOKEN_COSINE}"
        summary = f"least {found.min():.2f}, median {np.median(found):.2f}, {above}"
        yield None, f"the worst token of {name} in {draws} draws: {summary}"


def generation(loader, arguments):
    theirs = reference(transformers.AutoModelForCausalLM, loader.repository)
    tokenizer = transformers.AutoTokenizer.from_pretrained(loader.repository)
    yield from logits_of_text(loader, theirs, tokenizer, arguments.draws)
    if not arguments.no_decoding:
        yield from greedy_tokens(loader, theirs, tokenizer)


def encoding(loader, _):
    masks = loader.task == "fill-mask"
    prompts, model = MASKED if masks else PROMPTS, loader.load_model()
    inputs = loader.load_inputs(model, prompt=prompts)
    loaded, (hidden, answer) = forward(model, inputs)
    tokenizer = transformers.AutoTokenizer.from_pretrained(loader.repository)
    given = tokenizer(prompts, padding="max_length", max_length=32, return_tensors="pt")
    kind = transformers.AutoModelForMaskedLM if masks else transformers.AutoModel
    theirs = reference(kind, loader.repository)(**given, output_hidden_states=True)
    states, real = theirs.hidden_states[-1].numpy(), given.attention_mask.numpy() == 1
    yield similar("bf16 token embeddings", hidden[real], states[real])
    if masks:
        logits = theirs.logits[given.input_ids == tokenizer.mask_token_id]
        yield similar("bf16 logits", answer, logits)
    else:
        yield similar("bf16 sentence embeddings", answer, (states * real[..., None]).sum(1))
    yield not_scalar(loaded)


def classification(loader, arguments):
    model, images = loader.load_model(), arguments.images
    loaded, (logits,) = forward(model, loader.load_inputs(model, image=images))
    processor = transformers.AutoImageProcessor.from_pretrained(loader.repository, backend="pil")
    pixels = processor([Image.open(path).convert("RGB") for path in images], return_tensors="pt")
    theirs = reference(transformers.AutoModelForImageClassification, loader.repository)
    expected = theirs(**pixels).logits.numpy()
    yield similar("bf16 logits", logits, expected)
    for path, got, wanted in zip(images, logits.argmax(-1), expected.argmax(-1), strict=True):
        yield got == wanted, f"{os.path.basename(path)}: {model.labels[got]} ({got}, {wanted})"
    yield not_scalar(loaded)


def through_torch(net, *args, **kwargs):
    with ttc.profile() as report:
        got = torch.compile(net, backend="ttc", fullgraph=True)(*args, **kwargs)[0]
    expected = net(*args, **kwargs)[0]
    yield similar("f32 through torch.compile", got, expected)
    error = (got - expected).abs().max() / expected.abs().max()
    yield error < 1e-2, f"largest error {error:.1e} of the largest value; {report!r}"
    scalar = {launch.name for launch in report.programs if launch.scalar}
    yield not scalar, f"scalar programs: {', '.join(scalar) or 'none'}"


def distilbert():
    repository = "distilbert/distilbert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    given = tokenizer(PROMPTS[:2], padding=True, return_tensors="pt", return_token_type_ids=False)
    return through_torch(reference(transformers.AutoModel, repository), **given)


def resnet18():
    """With seeded weights, and the statistics of one batch in its batch norms."""
    torch.manual_seed(0)
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    net = transformers.ResNetForImageClassification(config)
    net(torch.randn(2, 3, 224, 224))
    return through_torch(net.eval(), torch.randn(1, 3, 224, 224))


def main():
    by_task = {"text-generation": generation, "image-classification": classification}
    by_torch = {"distilbert": distilbert, "resnet18": resnet18}
    names = [*(name for name, loader in ZOO.items() if loader.repository), *by_torch]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--images", nargs="+", metavar="FILE", help="photographs to classify")
    parser.add_argument("--no-decoding", action="store_true", help="skip the slowest part")
    parser.add_argument("--draws", type=int, default=24, help="of GPT-2's rounding errors")
    arguments = parser.parse_args()
    if not arguments.images and {"resnet50", "vit"} & set(arguments.models):
        parser.error("resnet50 and vit need --images")
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    passed = True
    for name in arguments.models:
        if name in by_torch:
            findings = by_torch[name]()
        else:
            findings = by_task.get(ZOO[name].task, encoding)(ZOO[name], arguments)
        for ok, text in findings:
            print(f"{'' if ok is None else 'ok' if ok else 'MISS':4} {name}: {text}", flush=True)
            passed &= ok is None or bool(ok)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
