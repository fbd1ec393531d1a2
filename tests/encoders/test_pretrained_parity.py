"""The same weights give the features that PyTorch gave, which `pytorch_reference.py` stored."""

import json

import huggingface_hub
import jax
import numpy as np
import pytest

from anyway_jax import pretrained
from anyway_jax.encoders.pretrained.files import PUBLISHED, WEIGHTS
from tests.encoders.passes import in_testing, initial
from tests.encoders.pytorch_reference import CASES, STORED, image


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_features_are_pytorchs(name, tmp_path):
    write, side = CASES[name]
    if write is None:
        repository, commit = PUBLISHED[name]
        if not huggingface_hub.try_to_load_from_cache(repository, WEIGHTS, revision=commit):
            pytest.skip(f"needs: anyway-jax download {name}")
    encoder = pretrained(source=str(write(tmp_path)) if write else name, image_size=side)

    @jax.jit
    def embed(key, images):
        return in_testing(encoder, *initial(encoder, images.shape[1:], key), images)[0]

    expected = np.array(json.loads(STORED.read_bytes())[name])
    assert expected.std() > 0.01
    found = embed(jax.random.key(0), image(side))
    np.testing.assert_allclose(found, expected, atol=1e-4 if write else 1e-3, rtol=0)
