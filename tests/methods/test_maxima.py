"""Maxima, and where their gradients go."""

import jax
import numpy as np

from anyway_jax.methods.scoring import ABSENT, largest, largest_by_group

VALUES = np.array([[1, 5, 2, 5, 0], [4, -1, 3, 7, 9]], np.float32)
GROUPS = np.array([2, 0, 2, 0, 2], np.int32)


def test_each_group_gives_its_maximum_and_its_gradient_to_the_first_winner():
    weights = np.arange(1, 9, dtype=np.float32).reshape(2, 4)
    best, pull = jax.vjp(lambda values: largest_by_group(values, GROUPS, 4), VALUES)
    np.testing.assert_array_equal(
        best, np.float32([[5, ABSENT, 2, ABSENT], [7, ABSENT, 9, ABSENT]])
    )
    np.testing.assert_array_equal(pull(weights)[0], [[0, 1, 3, 0, 0], [0, 0, 0, 5, 7]])


def test_second_derivatives_follow_the_winners_too():
    def squares(values):
        return (largest_by_group(values, GROUPS, 4)[:, ::2] ** 2).sum()

    curvature = jax.jit(jax.grad(lambda values: jax.grad(squares)(values).sum()))(VALUES)
    np.testing.assert_array_equal(curvature, [[0, 2, 2, 0, 0], [0, 0, 0, 2, 2]])


def test_an_axis_gives_its_maximum_and_its_gradient_to_the_first_winner():
    best, pull = jax.vjp(lambda values: largest(values, 1), VALUES)
    np.testing.assert_array_equal(best, [5, 9])
    np.testing.assert_array_equal(pull(np.float32([1, 2]))[0], [[0, 1, 0, 0, 0], [0, 0, 0, 0, 2]])
