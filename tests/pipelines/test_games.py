import json

import nashpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import pipelines
from pipelines.models.gan.games import solve
from tests.helpers.processes import tercet, tercet_json


@pytest.mark.parametrize(
    ("name", "equilibria", "maximin", "minimax"),
    [
        ("prisoners", [[[0, 1], [0, 1]]], 1, 1),
        ("coordination", [[[1, 0], [1, 0]], [[0, 1], [0, 1]], [[2 / 3, 1 / 3], [1 / 3, 2 / 3]]], 0, 1),
        ("pennies", [[[0.5, 0.5], [0.5, 0.5]]], 1, 2),
    ],
)
def test_the_shipped_games(name, equilibria, maximin, minimax):
    found = tercet_json("game", f"games/{name}")
    np.testing.assert_allclose(found["equilibria"], equilibria, atol=1e-9)
    assert (found["maximin"], found["minimax"]) == ([maximin] * 2, [minimax] * 2)


def test_the_printed_solution():
    assert "opera 66.7%, football 33.3%  opera 33.3%, football 66.7%" in tercet("game", "games/coordination").stdout


@given(
    arrays(int, st.tuples(st.just(2), st.integers(1, 4), st.integers(1, 4)), elements=st.integers(-2, 2)), st.booleans()
)
def test_every_game_has_an_equilibrium_that_neither_player_would_leave(payoffs, zero_sum):
    a, b = payoffs[0], -payoffs[0] if zero_sum else payoffs[1]
    found = solve(a, b)
    assert found.equilibria
    for x, y in found.equilibria:
        assert (sum(x), sum(y)) == pytest.approx((1, 1))
        assert (a @ y).max() <= x @ a @ y + 1e-6
        assert (x @ b).max() <= x @ b @ y + 1e-6
    assert all(low <= high for low, high in zip(found.maximin, found.minimax, strict=True))


@pytest.mark.parametrize("seed", range(5))
def test_no_equilibrium_is_missed_at_any_scale(seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 4, 5))
    found = [np.r_[pair] for pair in solve(a * 1e9, b * 1e-9).equilibria]
    assert len(found) % 2 == 1  # Wilson's theorem
    for label in range(9):
        assert any(np.allclose(np.r_[nashpy.Game(a, b).lemke_howson(label)], each, atol=1e-5) for each in found)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"payoffs": [[[1, 2], [3, "x"]]]}, "row 1, column 2"),
        ({"payoffs": [[[1, 2]], [[1, 2], [3, 4]]]}, "equal length"),
        ({"payoffs": []}, "equal length"),
        ({"payoffs": [[[1, "nan"]]]}, "row 1, column 1"),
        ({"payoffs": [[[1, 2]]], "rows": ["a", "b"]}, "2 names for 1"),
        ({"payoffs": np.random.default_rng(0).random((17, 2, 2)).tolist()}, "at most 16"),
    ],
)
def test_a_bad_table_is_named(tmp_path, content, cause):
    (tmp_path / "game.yaml").write_text(json.dumps(content))
    with pytest.raises(pipelines.UsageError, match=cause):
        pipelines.game(tmp_path / "game.yaml")


@pytest.mark.parametrize("disaster", [-1e3, -1e6])
def test_one_disastrous_payoff_changes_no_verdict(disaster):
    dilemma = np.array([[-1, disaster], [0, -2]])
    assert solve(dilemma, dilemma.T).equilibria == [([0, 1], [0, 1])]
    for seed in range(20):
        a, b = np.random.default_rng(seed).normal(size=(2, 3, 3))
        a[0, 0] = b[1, 2] = disaster
        found = solve(a, b).equilibria
        assert len(found) % 2 == 1
        assert all((a @ y).max() - x @ a @ y < 1e-4 and (x @ b).max() - x @ b @ y < 1e-4 for x, y in found)
