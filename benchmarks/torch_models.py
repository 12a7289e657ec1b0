"""Pretrained models from transformers, unmodified, under `torch.compile` against eager PyTorch.

Needs the extras `zoo` and `torch`, and transformers. Exits 1 unless each agrees.
"""

import argparse
import copy
import sys
import wave
from functools import partial
from unittest import mock

import numpy as np
import torch
import transformers as hf
from PIL import Image

import ttc
from ttc.compiler import pipeline

on_card = partial(torch.compile, backend="ttc", fullgraph=True)
# The checkpoint names its backbone's weights as timm does, and timm needs torchvision.
PARTS = {
    **{f"conv{n + 1}": f"layer.{n}.convolution" for n in range(3)},
    **{f"bn{n + 1}": f"layer.{n}.normalization" for n in range(3)},
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
}
FROM_TIMM = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{
        rf"model\.layer{n + 1}\.(\d+)\.{theirs}\.": rf"model.encoder.stages.{n}.layers.\1.{ours}."
        for n in range(4)
        for theirs, ours in PARTS.items()
    },
}


def whisper(args):
    with wave.open(args.clip) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 32768
        processor = hf.AutoProcessor.from_pretrained("openai/whisper-tiny")
        given = processor(samples, sampling_rate=file.getframerate(), return_tensors="pt")
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny")
    settings = {"cache_implementation": "static", "max_new_tokens": 32, "language": "en"}
    want = model.generate(**given, **settings)
    model.model.encoder.forward = on_card(model.model.encoder.forward)
    model.forward = on_card(model.forward)
    got = model.generate(**given, **settings)
    return torch.equal(got, want), repr(processor.decode(got[0], skip_special_tokens=True))


def detr(args):
    name = "facebook/detr-resnet-50"
    config = hf.AutoConfig.from_pretrained(name)
    config.backbone_config = hf.ResNetConfig(out_indices=[1, 2, 3, 4])
    model, loading = hf.AutoModelForObjectDetection.from_pretrained(
        name, config=config, key_mapping=FROM_TIMM, output_loading_info=True
    )
    assert not loading["missing_keys"], loading
    processor, photo = hf.DetrImageProcessorPil.from_pretrained(name), Image.open(args.photo)
    size = {"shortest_edge": 480, "longest_edge": 640}
    given = processor(photo.convert("RGB"), size=size, return_tensors="pt")
    want, got = (
        processor.post_process_object_detection(each(**given), 0.9, [photo.size[::-1]])[0]
        for each in (model, on_card(model))
    )
    found = ", ".join(config.id2label[n] for n in got["labels"].tolist())
    if not found or not torch.equal(got["labels"], want["labels"]):
        return False, found
    error = (got["boxes"] - want["boxes"]).abs().max()
    return error < 2, f"{found}; boxes within {error:.2f} pixels"


def smollm2(args):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    given = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    settings = {"cache_implementation": "static", "max_new_tokens": 16, "do_sample": False}
    want = model.generate(**given, **settings)
    model.forward = on_card(model.forward)
    got = model.generate(**given, **settings)
    return torch.equal(got, want), repr(tokenizer.decode(got[0, given.input_ids.shape[1] :]))


@torch.enable_grad()
def fine_tune(args):
    """A random Llama of two layers learns to count."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4}
    config = hf.LlamaConfig(vocab_size=128, num_hidden_layers=2, use_cache=False, **sizes)
    first = hf.LlamaForCausalLM(config).train()
    batches = (torch.randint(128, (20, 4, 1)) + torch.arange(32)) % 128
    losses = []
    for model, wrap in (copy.deepcopy(first), lambda x: x), (first, on_card):
        forward, optimiser = wrap(model), torch.optim.AdamW(model.parameters(), lr=3e-3)
        for ids in batches:
            optimiser.zero_grad()
            loss = forward(input_ids=ids, labels=ids).loss
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    want, got = np.reshape(losses, (2, -1))
    error = abs(got / want - 1).max()
    return error < 0.01, f"loss {got[0]:.3f} to {got[-1]:.3f}, within {error:.3%} of eager's"


@torch.no_grad()
def main():
    tasks = {task.__name__: task for task in (whisper, detr, smollm2, fine_tune)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=tasks, help=", ".join(tasks))
    parser.add_argument("--clip", help="speech in a 16-bit mono WAV file at 16 kHz")
    parser.add_argument("--photo")
    args, failed = parser.parse_args(), 0
    for name, option in {"whisper": "clip", "detr": "photo"}.items():
        if name in args.names and not getattr(args, option):
            parser.error(f"{name} needs --{option}")
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    for name in args.names:
        torch.compiler.reset()
        counting = mock.patch.object(pipeline, "compile_model", wraps=pipeline.compile_model)
        with counting as compiled, ttc.profile() as report:
            agrees, found = tasks[name](args)
        failed += not agrees
        print(
            f"{name}: {'agrees' if agrees else 'DIFFERS'}; {found}; {compiled.call_count} "
            f"compilations; {report.device_ns / 1e6:.1f} ms predicted",
            flush=True,
        )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
