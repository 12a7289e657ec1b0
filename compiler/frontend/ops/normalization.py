"""Batch normalization."""

from ttc.compiler.frontend.ops.reduction import reduce
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, compute


def _features_last(op: Source, x: Value) -> Value:
    return x.widened().move(op.number("feature_index"), -1)


def _restored(op: Source, x: Value, *vectors: Value) -> list[Value]:
    return [y.to(op.dtype) for y in (x.move(-1, op.number("feature_index")), *vectors)]


def _sum(x: Value) -> Value:
    return reduce("add", x, range(x.rank - 1))


def _mean(x: Value) -> Value:
    return _sum(x) / (x.size // max(x.shape[-1], 1))


def _inverse_deviation(op: Source, variance: Value) -> Value:
    return compute("rsqrt", variance.widened() + op["epsilon"].value)


@rule("batch_norm_inference")
def _inference(
    op: Source, x: Value, scale: Value, offset: Value, mean: Value, variance: Value
) -> list[Value]:
    centred = _features_last(op, x) - mean.widened()
    return _restored(
        op, centred * _inverse_deviation(op, variance) * scale.widened() + offset.widened()
    )


@rule("batch_norm_training")
def _training(op: Source, x: Value, scale: Value, offset: Value) -> list[Value]:
    mean = _mean(_features_last(op, x))
    centred = _features_last(op, x) - mean
    variance = _mean(centred * centred)
    [result] = _inference(op, x, scale, offset, mean, variance)
    return [result, mean.to(op.dtype), variance.to(op.dtype)]


@rule("batch_norm_grad")
def _grad(
    op: Source, x: Value, scale: Value, mean: Value, variance: Value, change: Value
) -> list[Value]:
    inverse, change = _inverse_deviation(op, variance), _features_last(op, change)
    normal = (_features_last(op, x) - mean.widened()) * inverse
    inner = change - _mean(change) - normal * _mean(change * normal)
    return _restored(op, inner * inverse * scale.widened(), _sum(change * normal), _sum(change))
