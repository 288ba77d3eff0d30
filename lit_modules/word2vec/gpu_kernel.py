"""Negative sampling on a GPU, in Triton.

A program takes a tile of consecutive words. They share their noise words, weighted to count as `negatives` for each
prediction, so that a tile is three matrix products. Programs add their moves to the tables without locks.

To repeat exactly, they add them as integers, whose sums don't depend on their order, to tables of moves. `settle`
then brings those in, between two launches.
"""

import triton
import triton.language as tl

UNITS = tl.constexpr(2.0**24)  # of an integer move, in 1


@triton.jit(do_not_specialize=["count", "first_tile", "end_tile"])
def learn(
    inputs,
    outputs,
    input_moves,
    output_moves,
    input_damping,
    output_damping,
    words,
    documents,
    reach,
    noise,
    totals,
    count,
    first_tile,
    end_tile,
    first_rate,
    last_rate,
    WIDTH: tl.constexpr,
    WINDOW: tl.constexpr,
    NEGATIVES: tl.constexpr,
    CBOW: tl.constexpr,
    TILE: tl.constexpr,
    SPAN: tl.constexpr,
    NOISE: tl.constexpr,
    CHUNK: tl.constexpr,
):
    loss, predictions = tl.zeros([TILE], tl.float32), tl.zeros([TILE], tl.float32)
    tiles = tl.cdiv(count, TILE)
    for tile in range(first_tile + tl.program_id(0), end_tile, tl.num_programs(0)):
        own = tile * TILE + tl.arange(0, TILE)
        near = tile * TILE - WINDOW + tl.arange(0, SPAN)
        is_own, is_near = own < count, (near >= 0) & (near < count) & (tl.arange(0, SPAN) < TILE + 2 * WINDOW)
        distance = tl.abs(own[:, None] - near[None, :])
        together = tl.load(documents + own, is_own, -1)[:, None] == tl.load(documents + near, is_near, -2)[None, :]
        band = (together & (distance > 0) & (distance <= tl.load(reach + own, is_own, 0)[:, None])).to(tl.float32)
        neighbours = tl.sum(band, 1)

        if CBOW:  # the outputs are the tile's words, then the noise
            lane = tl.arange(0, 2 * TILE)
            sources, is_source = tl.load(words + near, is_near, 0), is_near
            is_word = (lane < TILE) & (tile * TILE + lane < count)
            targets = tl.load(words + tile * TILE + lane, is_word, 0)
            noise_lane = lane - TILE
            made = tl.minimum(neighbours, 1.0)
            positive = tl.where(tl.arange(0, TILE)[:, None] == lane[None, :], made[:, None], 0.0)
        else:  # the outputs are the tile's neighbours, then the noise
            sources, is_source = tl.load(words + own, is_own, 0), is_own
            is_word = is_near
            targets = tl.load(words + near, is_near, 0)
            noise_lane = tl.arange(0, SPAN) - (TILE + 2 * WINDOW)
            made = neighbours
            positive = band
        is_noise = noise_lane >= 0
        targets += tl.load(noise + tile * NOISE + noise_lane, is_noise, 0)
        negative = tl.where(is_noise[None, :], made[:, None] * (NEGATIVES / NOISE), 0.0)
        source_rows = sources.to(tl.int64)[:, None] * WIDTH
        target_rows = targets.to(tl.int64)[:, None] * WIDTH

        scores = tl.zeros_like(positive)
        for start in range(0, WIDTH, CHUNK):
            columns = start + tl.arange(0, CHUNK)[None, :]
            source = tl.load(inputs + source_rows + columns, columns < WIDTH, 0.0, cache_modifier=".cg")
            target = tl.load(outputs + target_rows + columns, columns < WIDTH, 0.0, cache_modifier=".cg")
            if CBOW:
                source = tl.dot(band, source) / tl.maximum(neighbours, 1.0)[:, None]
            scores += tl.dot(source, tl.trans(target))

        softplus = tl.maximum(scores, 0.0) + tl.log(1 + tl.exp(-tl.abs(scores)))
        loss += tl.sum(positive * (softplus - scores) + negative * softplus, 1)
        predictions += made
        steps = (first_rate + (last_rate - first_rate) * tile / tiles) * (
            positive - (positive + negative) * tl.sigmoid(scores)
        )

        # A word that is rare in the corpus may still fill a tile, as in a table of numbers.
        is_target = is_word | is_noise
        source_repeats = tl.sum(((sources[:, None] == sources[None, :]) & is_source[None, :]).to(tl.float32), 1)
        target_repeats = tl.sum(((targets[:, None] == targets[None, :]) & is_target[None, :]).to(tl.float32), 1)
        source_damping = tl.minimum(tl.load(input_damping + sources), 1 / tl.maximum(source_repeats, 1.0))
        target_damping = tl.minimum(tl.load(output_damping + targets), 1 / tl.maximum(target_repeats, 1.0))
        for start in range(0, WIDTH, CHUNK):
            columns = start + tl.arange(0, CHUNK)[None, :]
            source = tl.load(inputs + source_rows + columns, columns < WIDTH, 0.0, cache_modifier=".cg")
            target = tl.load(outputs + target_rows + columns, columns < WIDTH, 0.0, cache_modifier=".cg")
            if CBOW:  # as in the original code, each neighbour gets the mean's whole gradient
                source = tl.dot(band, source) / tl.maximum(neighbours, 1.0)[:, None]
                source_move = tl.dot(tl.trans(band), tl.dot(steps, target))
            else:
                source_move = tl.dot(steps, target)
            target_move = tl.dot(tl.trans(steps), source)
            inside = columns < WIDTH
            _add(
                input_moves + source_rows + columns, source_move * source_damping[:, None], is_source[:, None] & inside
            )
            _add(
                output_moves + target_rows + columns, target_move * target_damping[:, None], is_target[:, None] & inside
            )
    own_totals = totals + 2 * tl.program_id(0)
    tl.store(own_totals, tl.load(own_totals) + tl.sum(loss))
    tl.store(own_totals + 1, tl.load(own_totals + 1) + tl.sum(predictions))


@triton.jit
def _add(places, moves, mask):
    if places.dtype.element_ty == tl.int32:
        moves = (moves * UNITS).to(tl.int32)
    tl.atomic_add(places, moves, mask, "relaxed")


@triton.jit(do_not_specialize=["first_word", "end_word", "first_noise", "end_noise"])
def settle(
    inputs,
    outputs,
    input_moves,
    output_moves,
    words,
    noise,
    first_word,
    end_word,
    first_noise,
    end_noise,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHUNK: tl.constexpr,
):
    """Empties the integer moves of these words' and noise words' rows into the tables."""
    at = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    is_word, is_noise = first_word + at < end_word, first_noise + at < end_noise
    word_rows = tl.load(words + first_word + at, is_word, 0).to(tl.int64)[:, None] * WIDTH
    noise_rows = tl.load(noise + first_noise + at, is_noise, 0).to(tl.int64)[:, None] * WIDTH
    for start in range(0, WIDTH, CHUNK):
        columns = start + tl.arange(0, CHUNK)[None, :]
        _empty_into(inputs, input_moves, word_rows + columns, is_word[:, None] & (columns < WIDTH))
        _empty_into(outputs, output_moves, word_rows + columns, is_word[:, None] & (columns < WIDTH))
        _empty_into(outputs, output_moves, noise_rows + columns, is_noise[:, None] & (columns < WIDTH))


@triton.jit
def _empty_into(table, moves, places, mask):
    """A row may be named many times. Whichever program comes first takes its whole move."""
    taken = tl.atomic_xchg(moves + places, tl.zeros(places.shape, tl.int32), mask, "relaxed")
    tl.atomic_add(table + places, taken.to(tl.float32) / UNITS, mask & (taken != 0), "relaxed")
