"""The shapes in the annotations are those that the code has."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jaxtyping import Array, Float, jaxtyped

from tests import shapes


def test_the_check_finds_a_wrong_annotation(monkeypatch):
    @jaxtyped(typechecker=shapes.checked)
    def transposed(x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return x.T

    monkeypatch.setattr(shapes, "MISMATCHES", {})
    transposed(np.zeros((2, 2)))
    assert not shapes.MISMATCHES
    transposed(np.zeros((2, 3)))
    assert ["[3, 2] is no" in text for text in shapes.MISMATCHES.values()] == [True]


@pytest.mark.slow
def test_every_learner_and_encoder_has_the_shapes_that_it_declares():
    command = [sys.executable, "-c", "from tests import shapes; shapes.main()"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"0 mismatches in \d{3,} annotations\n", done.stdout), done.stdout
