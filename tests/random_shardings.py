"""Random programs with shardings on their arguments and values, and with collectives."""

import math
import random
from functools import partial

import jax
import numpy as np
from jax import lax
from random_edges import EdgeGenerator
from random_graphs import DTYPES, MAX_ELEMENTS, SIZES, rounded

from ttc.hardware.systems import SYSTEMS

AXES = ("x", "y")


class ShardingGenerator(EdgeGenerator):
    """Unless `is_sharded`, the same program for one device, with collectives under `vmap`."""

    def __init__(self, chips, is_sharded, seed, *args):
        super().__init__(seed, *args)
        self.is_sharded, self.layouts = is_sharded, random.Random(seed)
        rows = self.choose(*(n for n in (1, 2, 4) if n < chips))
        self.mesh = jax.sharding.AbstractMesh(
            (rows, chips // rows), AXES, (jax.sharding.AxisType.Auto,) * 2
        )
        self.sizes = [*self.sizes, 8, 16, 24, 32, 64, 96, 128]

    def sharding(self, shape, is_even):
        dims = [[] for _ in shape]
        for axis in self.layouts.sample(AXES, 2):
            counts = [math.prod(self.mesh.shape[a] for a in [*dim, axis]) for dim in dims]
            free = [d for d, n in enumerate(counts) if not (is_even and shape[d] % n) and shape[d]]
            if free and self.layouts.random() < 0.8:
                dims[self.layouts.choice(free)].append(axis)
        return jax.NamedSharding(self.mesh, jax.P(*map(tuple, dims)))

    def types(self):
        if not self.is_sharded:
            return self.inputs
        return [
            jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding(x.shape, is_even=True))
            for x in self.inputs
        ]

    def op_constrain(self, a):
        if not self.is_sharded or self.arguments is None:
            return a.moved(a.x.copy())
        return a.moved(lax.with_sharding_constraint(a.x, self.sharding(a.x.shape, is_even=False)))

    def on_each_device(self, body, x):
        """The first two dimensions of `x` are the mesh's."""
        if not self.is_sharded or self.arguments is None:
            return jax.vmap(jax.vmap(body, axis_name="y"), axis_name="x")(x)
        specs = {"in_specs": jax.P(*AXES), "out_specs": jax.P(*AXES), "check_vma": False}
        return jax.shard_map(lambda x: body(x[0, 0])[None, None], mesh=self.mesh, **specs)(x)

    def op_collective(self, _):
        axis = self.choose(*AXES)
        count, shape = (
            self.mesh.shape[axis],
            [self.choose(*SIZES) for _ in range(self.choose(1, 2))],
        )
        first, second = (self.random.randrange(len(shape)) for _ in range(2))
        shape[first] *= count
        if self.mesh.size * math.prod(shape) > MAX_ELEMENTS:
            return None
        a = self.new((*self.mesh.axis_sizes, *shape), np.dtype(self.choose(*DTYPES)), whole=True)
        axes, order = self.choose(axis, AXES), self.random.sample(range(count), count)
        moves = [
            partial(lax.all_gather, axis_name=axis, axis=second, tiled=self.choose(True, False)),
            lambda x: lax.all_to_all(x, axis, first, second, tiled=True),
            lambda x: lax.ppermute(x, axis, list(enumerate(order))),
        ]
        sums = [
            lambda x: lax.psum(x, axes),
            lambda x: lax.pmax(x, axes),
            lambda x: lax.psum_scatter(x, axis, scatter_dimension=first, tiled=True),
        ]
        if a.x.dtype == bool or self.choose(True, False):
            return a.moved(self.on_each_device(self.choose(*moves), a.x))
        return rounded(self.on_each_device(self.choose(*sums), a.x), a.bound * self.mesh.size, 0)

    def names(self):
        return super().names() + ["op_constrain"] * 12 + ["op_collective"] * 3


def on_mesh(target, is_sharded=True):
    return partial(ShardingGenerator, SYSTEMS[target].chips, is_sharded)
