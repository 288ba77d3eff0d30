"""Gradient descent on one window after another, in Numba.

A window's words share their outputs (the word and its noise words, or its path in the Huffman tree), so that a window
is three small matrix products on rows that are already in the cache. The row operations are written as vector code,
in this file because Numba's cache notices changes to no other.
"""

# mypy: disable-error-code="call-arg"
# Numba passes an intrinsic's first argument itself.

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

LANES = 8  # a row's width is a multiple of this
_HAS_AVX512 = "+avx512f" in (config.CPU_FEATURES or binding.get_host_cpu_features().flatten())  # type: ignore[attr-defined]
REGISTERS = 20 if _HAS_AVX512 else 6  # double vectors that can be summed at once without spilling
DOTS = 3  # products that share one pass over a row
GROUP = 10  # skip-gram neighbours in one update; many more would overshoot together
LONGEST_WINDOW = 1025  # a whole row of text
NEGATIVE, HIERARCHICAL, SOFTMAX = range(3)

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_DOUBLE_VECTOR = ir.VectorType(ir.FloatType(), 2 * LANES)  # one register with AVX-512, and two without
_INT = ir.IntType(32)
_FAST = ("fast",)


@cache
def learner(width: int) -> Callable[..., tuple[float, int]]:
    """The kernel for rows of this width, which is a constant in its machine code."""
    assert width % LANES == 0

    def learn(
        inputs: np.ndarray,  # rows, width
        outputs: np.ndarray,  # rows, width
        places: np.ndarray,  # 2, V: each word's row in the two tables; 2, 0 if that is its number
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
        vocabulary, negatives = damping.shape[1], noise.shape[1]
        most = vocabulary if objective == SOFTMAX else max(negatives + 1, 128)
        targets, labels = np.zeros(most + DOTS, np.int64), np.zeros(most, np.float32)
        target_damping, source_damping = np.ones(most, np.float32), np.ones(LONGEST_WINDOW, np.float32)
        if objective == SOFTMAX:
            for word in range(vocabulary):
                targets[word], target_damping[word] = _place(places, 1, word), damping[1, word]
        signs, steps = np.zeros(GROUP * most + LANES, np.float32), np.zeros(GROUP * most + LANES, np.float32)
        neighbours, group = np.empty(LONGEST_WINDOW, np.int64), np.zeros(GROUP, np.int64)
        mean, moves = np.empty((1, width), np.float32), np.empty((GROUP, width), np.float32)
        ones, sources = np.ones(1, np.float32), mean if cbow else inputs
        loss, predictions = 0.0, 0
        word_rows, word_damping = _looked_up(words, places[0], damping[0])
        own_rows, own_damping = _looked_up(words, places[1], damping[1])
        noise_rows, noise_damping = _looked_up(noise.ravel(), places[1], damping[1])

        for at in range(len(words)):
            # Rare words' rows are far away. They are asked for one at a time between sums, which then hide the wait.
            following = min(at + 1, len(words) - 1)
            _prefetch(inputs, word_rows[min(at + 8, len(words) - 1)], width)
            word, near = words[at], 0
            for other in range(spans[at, 0], spans[at, 1]):
                neighbours[near], source_damping[near] = word_rows[other], word_damping[other]
                near += other != at
            if near == 0:
                continue

            if objective == NEGATIVE:
                count = negatives + 1
                targets[0], target_damping[0], labels[0] = own_rows[at], own_damping[at], 1
                for k in range(negatives):
                    drawn = at * negatives + k
                    targets[k + 1], target_damping[k + 1], labels[k + 1] = noise_rows[drawn], noise_damping[drawn], -1
            elif objective == HIERARCHICAL:
                count, node = 0, np.int64(word)
                while node < 2 * vocabulary - 2:
                    labels[count] = 1 - 2 * (parents[node] & 1)
                    node = parents[node] >> 1
                    targets[count], target_damping[count] = (
                        _place(places, 1, node - vocabulary),
                        damping[1, node - vocabulary],
                    )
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
                        _prefetch(
                            outputs, noise_rows[following * negatives + k - 1] if k else own_rows[following], width
                        )
                    _combine(outputs, targets[k], True, target_damping[k], sources, group, steps, k, count, size, width)
                # As in the original code, each of CBOW's neighbours gets the mean's whole gradient.
                for i in range(near if cbow else size):
                    row, group[0] = neighbours[first + i], 0 if cbow else i
                    _combine(inputs, row, True, source_damping[first + i], moves, group, ones, 0, 0, 1, width)
        return loss, predictions

    learn.__qualname__ = f"learn_{width}"  # its own cache files, which processes with other widths never race for
    return numba.njit(learn, nogil=True, fastmath=True, cache=True, error_model="numpy")


@numba.njit(inline="always")
def _looked_up(words: np.ndarray, places: np.ndarray, damping: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their rows and damping, all at once, so that the waits for memory overlap."""
    return places[words] if len(places) else words, damping[words]


@numba.njit(inline="always")
def _place(places: np.ndarray, table: int, word: int) -> int:
    return places[table, word] if places.shape[1] else word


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
        own = [code.load(address, align=4) for address in _row(context, code, left, values[2], values[3], width)]
        doubles = width.literal_value // (2 * LANES)
        sums = [ir.Constant(_DOUBLE_VECTOR, None)] * DOTS
        for column in range(doubles):
            for n, other in enumerate(others):
                sums[n] = _multiply_add(code, own[column], code.load(other[column], align=4), sums[n])
        for n, other in enumerate(others):
            low, high = (_lanes(code, sums[n], range(first, first + LANES)) for first in (0, LANES))
            if len(own) > doubles:
                low = _multiply_add(code, own[-1], code.load(other[-1], align=4), low)
            code.store(_reduce(code, "fadd", code.fadd(low, high), 0.0), code.gep(results, [_INT(n)]))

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
            starts = [
                code.load(x, align=4) if add.literal_value else ir.Constant(x.type.pointee, None) for x in result[part]
            ]
            sums = [cgutils.alloca_once_value(code, value) for value in starts]
            with cgutils.for_range(code, given["count"]) as loop:
                at = code.add(given["start"], code.mul(loop.index, given["stride"]))
                weight = code.fmul(given["scale"], code.load(_element(context, code, weights, given["weights"], at)))
                row = code.load(_element(context, code, rows, given["rows"], loop.index))
                source = _row(context, code, table, given["table"], row, width)
                for total, x in zip(sums, source[part], strict=True):
                    factor = _splat(code, weight, x.type.pointee.count)
                    code.store(_multiply_add(code, code.load(x, align=4), factor, code.load(total)), total)
            for total, x in zip(sums, result[part], strict=True):
                code.store(code.load(total), x, align=4)

    return types.void(to, types.int64, add, types.float32, table, rows, weights, *[types.int64] * 3, width), generate


@intrinsic(prefer_literal=True)
def _prefetch(_: Any, table: Any, i: Any, width: Any) -> Any:
    def generate(context: Any, code: ir.IRBuilder, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        prefetch = cgutils.get_or_insert_function(code.module, kind, "llvm.prefetch.p0")
        for line in _row(context, code, table, values[0], values[1], width):
            code.call(
                prefetch, [code.bitcast(line, cgutils.voidptr_t), _INT(1), _INT(3), _INT(1)]
            )  # to write, near, data

    return types.void(table, types.int64, width), generate


def _element(context: Any, code: ir.IRBuilder, kind: Any, array: ir.Value, offset: ir.Value) -> ir.Value:
    return code.gep(context.make_array(kind)(context, code, array).data, [offset])


def _vectors(context: Any, code: ir.IRBuilder, kind: Any, array: ir.Value, offset: ir.Value) -> ir.Value:
    return code.bitcast(_element(context, code, kind, array, offset), _VECTOR.as_pointer())


def _row(context: Any, code: ir.IRBuilder, kind: Any, table: ir.Value, i: ir.Value, width: Any) -> list[ir.Value]:
    """The addresses of the double vectors in table[i], and of the single one that may end it."""
    start = _vectors(context, code, kind, table, code.mul(i, i.type(width.literal_value)))
    vectors = [code.gep(start, [_INT(n)]) for n in range(width.literal_value // LANES)]
    doubles = [code.bitcast(first, _DOUBLE_VECTOR.as_pointer()) for first in vectors[:-1:2]]
    return doubles + vectors[2 * len(doubles) :]


def _splat(code: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    return _lanes(code, code.insert_element(ir.Constant(_VECTOR, None), value, _INT(0)), [0] * lanes)


def _lanes(code: ir.IRBuilder, vector: ir.Value, chosen: Sequence[int]) -> ir.Value:
    return code.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, len(chosen)), list(chosen)))


def _multiply_add(code: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    kind = ir.FunctionType(a.type, [a.type] * 3)
    return code.call(cgutils.get_or_insert_function(code.module, kind, f"llvm.fmuladd.v{a.type.count}f32"), [a, b, c])


def _reduce(code: ir.IRBuilder, operation: str, vector: ir.Value, neutral: float) -> ir.Value:
    element = vector.type.element
    name = f"llvm.vector.reduce.{operation}.v{LANES}{element.intrinsic_name}"
    function = cgutils.get_or_insert_function(code.module, ir.FunctionType(element, [element, vector.type]), name)
    return code.call(function, [element(neutral), vector], fastmath=_FAST)
