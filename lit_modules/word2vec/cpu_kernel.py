"""Gradient descent on one window after another, in Numba.

A window's words share their outputs (the word and its noise words, or its path in the Huffman tree), so that a window
is three small matrix products on rows that are already in the cache. The row operations are written as vector code,
in this file because Numba's cache notices changes to no other.
"""

# mypy: disable-error-code="call-arg"
# Numba passes an intrinsic's first argument itself.

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 8  # a row's width is a multiple of this
REGISTERS = 13  # vectors that can be summed at once without spilling
DOTS = 3  # products that share one pass over a row
GROUP = 10  # skip-gram neighbours in one update; many more would overshoot together
NEGATIVE, HIERARCHICAL, SOFTMAX = range(3)

_VECTOR, _INT = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
_FAST = ("fast",)


@cache
def learner(width: int) -> Callable[..., tuple[float, int]]:
    """The kernel for rows of this width, which is a constant in its machine code."""
    assert width % LANES == 0

    def learn(
        inputs: np.ndarray,  # V, width
        outputs: np.ndarray,  # V, width
        damping: np.ndarray,  # 2, V: factors of the two tables' steps
        words: np.ndarray,  # N
        spans: np.ndarray,  # N, 2: where each word's window starts and ends
        noise: np.ndarray,  # N, negatives
        parents: np.ndarray,  # 2V - 1: the Huffman tree, with the branch taken in the lowest bit
        objective: int,
        cbow: bool,
        rate: float,
    ) -> tuple[float, int]:
        """Returns the summed loss and the number of predictions."""
        vocabulary, negatives = len(inputs), noise.shape[1]
        most = vocabulary if objective == SOFTMAX else max(negatives + 1, 128)
        targets, labels = np.arange(most + DOTS) % vocabulary, np.zeros(most, np.float32)
        signs, steps = np.zeros(GROUP * most + LANES, np.float32), np.zeros(GROUP * most + LANES, np.float32)
        neighbours, group = np.empty(256, np.int64), np.zeros(GROUP, np.int64)
        mean, moves = np.empty((1, width), np.float32), np.empty((GROUP, width), np.float32)
        ones, sources = np.ones(1, np.float32), mean if cbow else inputs
        loss, predictions = 0.0, 0

        for at in range(len(words)):
            # Rare words' rows are far away. They are asked for one at a time between sums, which then hide the wait.
            following = min(at + 1, len(words) - 1)
            _prefetch(inputs, words[min(at + 8, len(words) - 1)], width)
            word, near = words[at], 0
            for other in range(spans[at, 0], spans[at, 1]):
                neighbours[near] = words[other]
                near += other != at
            if near == 0:
                continue

            if objective == NEGATIVE:
                count, targets[0], labels[0] = negatives + 1, word, 1
                for k in range(negatives):
                    targets[k + 1], labels[k + 1] = noise[at, k], -1
            elif objective == HIERARCHICAL:
                count, node = 0, np.int64(word)
                while node < 2 * vocabulary - 2:
                    labels[count] = 1 - 2 * (parents[node] & 1)
                    node = parents[node] >> 1
                    targets[count] = node - vocabulary
                    _prefetch(outputs, targets[count], width)
                    count += 1
            else:
                count = vocabulary
            if cbow:
                _combine(mean, 0, False, 1 / near, inputs, neighbours, ones, 0, 0, near, width)

            for first in range(0, 1 if cbow else near, GROUP):
                size = 1 if cbow else min(GROUP, near - first)
                for i in range(size):
                    group[i] = 0 if cbow else neighbours[first + i]
                    for k in range(0, count, DOTS):  # what it writes past the last is written over
                        _dots(steps, i * count + k, sources, group[i], outputs, targets, k, width)
                    for k in range(count):
                        signs[i * count + k] = labels[k]
                if objective == SOFTMAX:
                    loss += _softmax_steps(steps, size, count, word, rate)
                else:
                    loss += _sigmoid_steps(steps, signs, size * count, rate)
                predictions += size

                for i in range(size):
                    _combine(moves, i, False, 1.0, outputs, targets, steps, i * count, 1, count, width)
                for k in range(count):
                    if objective == NEGATIVE:
                        _prefetch(outputs, noise[following, k - 1] if k else words[following], width)
                    row = targets[k]
                    _combine(outputs, row, True, damping[1, row], sources, group, steps, k, count, size, width)
                # As in the original code, each of CBOW's neighbours gets the mean's whole gradient.
                for i in range(near if cbow else size):
                    row, group[0] = neighbours[first + i], 0 if cbow else i
                    _combine(inputs, row, True, damping[0, row], moves, group, ones, 0, 0, 1, width)
        return loss, predictions

    learn.__qualname__ = f"learn_{width}"  # its own cache files, which processes with other widths never race for
    return numba.njit(learn, nogil=True, fastmath=True, cache=True, error_model="numpy")


@numba.njit(inline="always")
def _sigmoid_steps(scores: np.ndarray, signs: np.ndarray, count: int, rate: float) -> float:
    """Turns scores into -rate times the gradient of the loss, -log sigmoid(sign score), and returns that loss."""
    loss = 0.0
    blocks = -(-count // LANES)
    for at in range(count, blocks * LANES):
        scores[at], signs[at] = 16, 1  # certain, and so without loss
    for start in range(0, blocks, 5):  # one logarithm for as many factors as a float64 can hold
        odds = 1.0
        for block in range(start, min(start + 5, blocks)):
            odds *= _sigmoid_block(scores, signs, block * LANES, np.float32(rate))
        loss += math.log(odds)
    return loss


@numba.njit(inline="always")
def _softmax_steps(scores: np.ndarray, rows: int, count: int, word: int, rate: float) -> float:
    """The same for the loss -log softmax(scores)[word], row by row."""
    loss = 0.0
    for row in range(rows):
        own = scores[row * count : (row + 1) * count]
        own -= own.max()
        loss -= own[word]
        np.exp(own, own)
        total = own.sum()
        loss += math.log(total)
        own *= -rate / total
        own[word] += rate
    return loss


@intrinsic
def _sigmoid_block(_: Any, scores: Any, signs: Any, at: Any, rate: Any) -> Any:
    """`_sigmoid_steps` on one vector. Returns the product of 1 / sigmoid."""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        def constant(value: float) -> ir.Constant:
            return ir.Constant(_VECTOR, [float(np.float32(value))] * LANES)

        score, sign = (_vectors(context, code, signature.args[i], values[i], values[2]) for i in (0, 1))
        side = code.load(sign, align=4)
        x = code.fmul(code.fmul(code.load(score, align=4), side), constant(-1 / 32))
        for comparison, limit in ((">", constant(0.5)), ("<", constant(-0.5))):
            x = code.select(code.fcmp_ordered(comparison, x, limit), limit, x)
        power = constant(1 / 120)
        for order in range(4, -1, -1):  # exp(32 x) as the 32nd power of a Taylor series, since exp doesn't vectorise
            power = code.fadd(code.fmul(power, x, flags=_FAST), constant(1 / math.factorial(order)), flags=_FAST)
        for _ in range(5):
            power = code.fmul(power, power)
        odds = code.fadd(power, constant(1))
        code.store(code.fmul(code.fdiv(power, odds), code.fmul(side, _splat(code, values[3]))), score, align=4)
        return _reduce(code, "fmul", code.fpext(odds, ir.VectorType(ir.DoubleType(), LANES)), 1.0)

    return types.float64(scores, signs, types.int64, types.float32), generate


@intrinsic(prefer_literal=True)
def _dots(_: Any, to: Any, at: Any, left: Any, i: Any, right: Any, rows: Any, k: Any, width: Any) -> Any:
    """to[at + n] = left[i] . right[rows[k + n]] for n < DOTS"""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        results, numbers = (_element(context, code, signature.args[n], values[n], values[n + 1]) for n in (0, 5))
        others = [
            _row(context, code, right, values[4], code.load(code.gep(numbers, [_INT(n)])), width) for n in range(DOTS)
        ]
        sums = [[ir.Constant(_VECTOR, None)] * 2 for _ in others]
        for column, address in enumerate(_row(context, code, left, values[2], values[3], width)):
            x = code.load(address, align=4)
            for other, pair in zip(others, sums, strict=True):
                pair[column % 2] = _multiply_add(code, x, code.load(other[column], align=4), pair[column % 2])
        for n, pair in enumerate(sums):
            code.store(_reduce(code, "fadd", code.fadd(*pair), 0.0), code.gep(results, [_INT(n)]))

    return types.void(to, types.int64, left, types.int64, right, rows, types.int64, width), generate


@intrinsic(prefer_literal=True)
def _combine(
    _: Any,
    to: Any,
    i: Any,
    add: Any,
    scale: Any,
    table: Any,
    rows: Any,
    weights: Any,
    start: Any,
    stride: Any,
    count: Any,
    width: Any,
) -> Any:
    """to[i] = add to[i] + scale * the sum over k < count of weights[start + k stride] table[rows[k]]"""

    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        given = dict(
            zip(
                ("to", "i", "add", "scale", "table", "rows", "weights", "start", "stride", "count"),
                values,
                strict=False,
            )
        )
        result = _row(context, code, to, given["to"], given["i"], width)
        for first in range(0, len(result), REGISTERS):
            part = slice(first, first + REGISTERS)
            starts = [code.load(x, align=4) if add.literal_value else ir.Constant(_VECTOR, None) for x in result[part]]
            sums = [cgutils.alloca_once_value(code, value) for value in starts]
            with cgutils.for_range(code, given["count"]) as loop:
                at = code.add(given["start"], code.mul(loop.index, given["stride"]))
                weight = code.fmul(given["scale"], code.load(_element(context, code, weights, given["weights"], at)))
                row = code.load(_element(context, code, rows, given["rows"], loop.index))
                source, weight = _row(context, code, table, given["table"], row, width), _splat(code, weight)
                for total, x in zip(sums, source[part], strict=True):
                    code.store(_multiply_add(code, code.load(x, align=4), weight, code.load(total)), total)
            for total, x in zip(sums, result[part], strict=True):
                code.store(code.load(total), x, align=4)

    return types.void(to, types.int64, add, types.float32, table, rows, weights, *[types.int64] * 3, width), generate


@intrinsic(prefer_literal=True)
def _prefetch(_: Any, table: Any, i: Any, width: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        prefetch = cgutils.get_or_insert_function(code.module, kind, "llvm.prefetch.p0")
        for line in _row(context, code, table, values[0], values[1], width)[::2]:
            code.call(
                prefetch, [code.bitcast(line, cgutils.voidptr_t), _INT(1), _INT(3), _INT(1)]
            )  # to write, near, data

    return types.void(table, types.int64, width), generate


def _element(context: Any, code: ir.IRBuilder, kind: Any, array: ir.Value, offset: ir.Value) -> ir.Value:
    return code.gep(context.make_array(kind)(context, code, array).data, [offset])


def _vectors(context: Any, code: ir.IRBuilder, kind: Any, array: ir.Value, offset: ir.Value) -> ir.Value:
    return code.bitcast(_element(context, code, kind, array, offset), _VECTOR.as_pointer())


def _row(context: Any, code: ir.IRBuilder, kind: Any, table: ir.Value, i: ir.Value, width: Any) -> list[ir.Value]:
    """The addresses of the vectors in table[i]."""
    start = _vectors(context, code, kind, table, code.mul(i, i.type(width.literal_value)))
    return [code.gep(start, [_INT(n)]) for n in range(width.literal_value // LANES)]


def _splat(code: ir.IRBuilder, value: ir.Value) -> ir.Value:
    first = code.insert_element(ir.Constant(_VECTOR, None), value, _INT(0))
    return code.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT, LANES), None))


def _multiply_add(code: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    return code.call(cgutils.get_or_insert_function(code.module, kind, f"llvm.fmuladd.v{LANES}f32"), [a, b, c])


def _reduce(code: ir.IRBuilder, operation: str, vector: ir.Value, neutral: float) -> ir.Value:
    element = vector.type.element
    name = f"llvm.vector.reduce.{operation}.v{LANES}{element.intrinsic_name}"
    function = cgutils.get_or_insert_function(code.module, ir.FunctionType(element, [element, vector.type]), name)
    return code.call(function, [element(neutral), vector], fastmath=_FAST)
