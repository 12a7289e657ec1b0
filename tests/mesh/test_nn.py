"""`ttc.nn` on a mesh."""

import numpy as np
import pytest

import ttc
import ttc.nn as ttnn

X = np.random.default_rng(0).integers(-8, 8, (4, 2, 8, 64)).astype(np.float32)
BY_CHIP = X.reshape(2, 2, 1, 2, 8, 64)


@pytest.fixture(scope="module")
def mesh():
    with ttnn.create_mesh_device(ttnn.MeshShape(2, 2), target="quietbox2") as device:
        yield device


def spread(array, mesh, dim=0, dtype=ttnn.bfloat16, **options):
    mapper = ttnn.ReplicateTensorToMesh(mesh) if dim is None else ttnn.ShardTensorToMesh(mesh, dim)
    options = {"layout": ttnn.TILE_LAYOUT, "device": mesh} | options
    return ttnn.from_numpy(array, dtype, mesh_mapper=mapper, **options)


def shards(tensor):
    return np.array([ttnn.to_numpy(each) for each in ttnn.get_device_tensors(tensor)])


def test_mappers_and_composers(mesh):
    mapper = ttnn.ShardTensor2dMesh(mesh, (2, 2), (3, 0))
    x = ttnn.to_device(ttnn.from_numpy(X, mesh_mapper=mapper), mesh)
    np.testing.assert_array_equal(shards(x)[1], X[2:, ..., :32])
    whole = ttnn.to_numpy(ttnn.from_device(x), ttnn.ConcatMesh2dToTensor(mesh, (2, 2), (3, 0)))
    np.testing.assert_array_equal(whole, X)
    assert [each.get_device_ids() for each in mesh.create_submeshes((2, 1))] == [[0, 2], [1, 3]]
    with pytest.raises(ttc.InvalidInputError, match="give a mesh_composer"):
        ttnn.to_numpy(x)
    with pytest.raises(ttc.InvalidInputError, match=r"dimension 1 of .* among 4 chips"):
        spread(X, mesh, 1)
    with pytest.raises(ttc.InvalidInputError, match="needs 8 chips, but n300 has 2"):
        ttnn.open_mesh_device((2, 4), target="n300")


def test_collectives(mesh):
    x = spread(X, mesh)

    @ttnn.jit
    def every(x):
        return (
            ttnn.all_gather(x, 2, cluster_axis=1),
            ttnn.all_reduce(x, cluster_axis=0, topology=ttnn.Topology.Ring),
            ttnn.reduce_scatter(x, dim=3),
            ttnn.broadcast(x, ttnn.MeshCoordinate(1, 0)),
            ttnn.mesh_partition(x, 1, 0),
            ttnn.point_to_point(x, (0, 1), (1, 0)),
        )

    gathered, reduced, scattered, sent, parted, moved = map(shards, every(x))
    np.testing.assert_array_equal(gathered[2], np.concatenate(BY_CHIP[1], 2))
    np.testing.assert_array_equal(reduced[3], BY_CHIP[:, 1].sum(0))
    np.testing.assert_array_equal(np.concatenate(scattered, 3)[0], X.sum(0))
    np.testing.assert_array_equal(sent[:, 0], X[[2] * 4])
    np.testing.assert_array_equal(parted[:, 0, 0], X[range(4), [0, 0, 1, 1]])
    np.testing.assert_array_equal(moved[2, 0], X[1])


@pytest.mark.parametrize(
    "options", [{"dtype": ttnn.bfloat8_b}, {"memory_config": ttnn.L1_MEMORY_CONFIG}]
)
def test_a_collective_keeps_the_format_and_the_memory(mesh, options):
    [_, column] = mesh.create_submeshes((2, 1))
    x = spread(np.tile(X, (1, 1, 4, 1)), column, **options)
    y = ttnn.all_gather(x, 0)
    assert (y.dtype, y.memory_config()) == (x.dtype, x.memory_config())
    np.testing.assert_array_equal(shards(y)[1], np.tile(X, (1, 1, 4, 1)))


def test_an_op_runs_on_each_chip(mesh):
    with ttc.profile() as report:
        y = -spread(X, mesh)
    np.testing.assert_array_equal(ttnn.to_numpy(y, ttnn.ConcatMeshToTensor(mesh, 0)), -X)
    assert report.device_ns == report.programs[0].device_ns
