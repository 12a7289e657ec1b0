"""The ops on which ttc and TT-NN are compared. As a script, `ops.py NAME` runs one on TT-NN.

They are the layers of BERT, Llama and ResNet-50 at the sizes of a batch or a prompt, and were
listed before any was timed. Operands and results are bf16 and interleaved in DRAM.
"""

import sys

LARGE = (4096, 4096)
# The function, then the shape of each operand.
OPS = {
    "matmul 1024x1024x1024": ("matmul", (1024, 1024), (1024, 1024)),
    "matmul 4096x4096x4096": ("matmul", LARGE, LARGE),
    "matmul 32x4096x14336": ("matmul", (32, 4096), (4096, 14336)),
    "batched matmul 96x384x64x384": ("matmul", (8, 12, 384, 64), (8, 12, 64, 384)),
    "linear 3072x768x3072": ("linear", (3072, 768), (768, 3072), (1, 3072)),
    "add 4096x4096": ("add", LARGE, LARGE),
    "add a row 3072x1024": ("add", (3072, 1024), (1, 1024)),
    "multiply 512x14336": ("multiply", (512, 14336), (512, 14336)),
    "exp 4096x4096": ("exp", LARGE),
    "gelu 3072x3072": ("gelu", (3072, 3072)),
    "silu 512x14336": ("silu", (512, 14336)),
    "sum of rows 4096x4096": ("row_sum", LARGE),
    "sum of columns 4096x4096": ("column_sum", LARGE),
    "max of rows 4096x4096": ("row_max", LARGE),
    "mean of rows 3072x1024": ("row_mean", (3072, 1024)),
    "transpose 4096x4096": ("transpose", LARGE),
    "concatenate 2x2048x2048": ("concatenate", (2048, 2048), (2048, 2048)),
    "embedding 3072 of 30528x1024": ("embedding", (8, 384), (30528, 1024)),
    "softmax 96x384x384": ("softmax", (8, 12, 384, 384)),
    "layer norm 3072x1024": ("layer_norm", (3072, 1024), (1, 1024), (1, 1024)),
    "RMS norm 2048x4096": ("rms_norm", (2048, 4096), (1, 4096)),
    "attention 96x384x64": ("attention", *[(8, 12, 384, 64)] * 3),
    "causal attention 32x1024x128": ("causal_attention", *[(1, 32, 1024, 128)] * 3),
    "3x3 convolution 8x56x56x64": ("convolution", (8, 56, 56, 64)),
    "3x3 max pool 8x112x112x64": ("max_pool", (8, 112, 112, 64)),
}


def run_on_ttnn(function, *shapes):
    import numpy as np
    import ttnn

    device = ttnn.open_device(device_id=0, l1_small_size=32768)
    dram, rows = ttnn.DRAM_MEMORY_CONFIG, ttnn.ROW_MAJOR_LAYOUT

    def tensor(shape, layout=ttnn.TILE_LAYOUT):
        shape = ttnn.Shape(shape)
        return ttnn.allocate_tensor_on_device(shape, ttnn.bfloat16, layout, device, dram)

    def embedding(ids, table):
        ids = np.random.default_rng(0).integers(0, table[0], ids, np.uint32)
        ids = ttnn.to_device(ttnn.Tensor(ids, ttnn.uint32), device)
        ttnn.embedding(ids, tensor(table, rows), layout=ttnn.TILE_LAYOUT)

    def attention(*operands, is_causal=False):
        # The default chunks, of one tile, are slow, and none of the vendor's models keeps them.
        grid = device.compute_with_storage_grid_size()
        config = ttnn.SDPAProgramConfig(
            compute_with_storage_grid_size=grid, q_chunk_size=128, k_chunk_size=128
        )
        ttnn.transformer.scaled_dot_product_attention(
            *operands, is_causal=is_causal, program_config=config
        )

    def convolution(shape):
        batch, height, width, channels = shape
        weights = ttnn.Tensor(np.zeros((channels, channels, 3, 3), np.float32), ttnn.bfloat16)
        result = ttnn.conv2d(
            input_tensor=tensor((1, 1, batch * height * width, channels)),
            weight_tensor=weights,
            device=device,
            in_channels=channels,
            out_channels=channels,
            batch_size=batch,
            input_height=height,
            input_width=width,
            kernel_size=(3, 3),
            stride=(1, 1),
            padding=(1, 1),
            # As in the vendor's ResNet-50. By default an input in DRAM is reshaped twice.
            slice_config=ttnn.Conv2dL1FullSliceConfig,
        )
        ttnn.to_memory_config(result, dram)

    def max_pool(shape):
        batch, height, width, channels = shape
        image = tensor((1, 1, batch * height * width, channels))
        ttnn.to_memory_config(ttnn.max_pool2d(image, *shape, [3, 3], [2, 2], [1, 1], [1, 1]), dram)

    on_shapes = {"embedding": embedding, "convolution": convolution, "max_pool": max_pool}
    on_tensors = {
        "linear": lambda x, w, bias: ttnn.linear(x, w, bias=bias),
        "row_sum": lambda x: ttnn.sum(x, -1, keepdim=True),
        "column_sum": lambda x: ttnn.sum(x, -2, keepdim=True),
        "row_max": lambda x: ttnn.max(x, -1, keepdim=True),
        "row_mean": lambda x: ttnn.mean(x, -1, keepdim=True),
        "transpose": lambda x: ttnn.transpose(x, -2, -1),
        "concatenate": lambda *parts: ttnn.concat(list(parts), -1),
        "softmax": lambda x: ttnn.softmax(x, -1),
        "layer_norm": lambda x, gain, bias: ttnn.layer_norm(x, weight=gain, bias=bias),
        "rms_norm": lambda x, gain: ttnn.rms_norm(x, weight=gain),
        "attention": attention,
        "causal_attention": lambda *operands: attention(*operands, is_causal=True),
    }
    if function in on_shapes:
        on_shapes[function](*shapes)
    else:
        (on_tensors.get(function) or getattr(ttnn, function))(*map(tensor, shapes))
    ttnn.close_device(device)


if __name__ == "__main__":
    run_on_ttnn(*OPS[sys.argv[1]])
