"""An exported model gives the library's answers in a process that cannot import the library."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import cli
from tests.test_docs import python_blocks

WITHOUT_THE_LIBRARY = """
import sys
import jax, numpy as np
sys.modules["anyway_jax"] = sys.modules["flax"] = None
examples, labels, queries = np.load("task.npz").values()
{example}
np.savez("found.npz", **answer, features=features, platforms=classifier.platforms)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "changes"), [("bande-omniglot", {}), (None, {}), (None, {"eval.head.name": "ridge"})]
)
def test_the_files_run_alone(run, changes, tiny_run, tmp_path, capsys):
    export = ["export", run := run or str(tiny_run.workdir)]
    flags = ["--way=2", "--queries=3", *(f"--config.{k}={v}" for k, v in changes.items())]
    for name, more in (("classifier", []), ("classifier", flags), ("encoder", [])):
        assert cli.main([*export, f"--out={tmp_path / name}.jax", *more]) == 0
    assert "labels          int32[2]" in capsys.readouterr().out
    model = anyway_jax.load(run, changes)
    images = np.random.default_rng(0).random((5, *model.spec.input_shape), np.float32)
    np.savez(tmp_path / "task.npz", images[:2], np.int32([1, 0]), images[2:])
    [(_, example)] = python_blocks("export.md")
    script = WITHOUT_THE_LIBRARY.format(example=example)
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)

    @jax.jit
    def answers(variables):
        support = anyway_jax.make_support(images[:2], [1, 0])
        task = model.learner.adapt(variables, jax.random.key(0), support)
        scores = model.learner.predict(variables, task, images[2:]).log_probs
        return scores, model.learner.embed(variables, images[2:])

    found = np.load(tmp_path / "found.npz")
    for name, expected in zip(("log_probs", "features"), answers(model.variables), strict=True):
        np.testing.assert_allclose(found[name], expected, atol=1e-3, rtol=1e-3)
    assert found["platforms"].tolist() == ["cpu", "cuda", "tpu"]


def test_mistakes_are_refused_and_no_other_file_is_replaced(tiny_run, tmp_path, capsys):
    (tmp_path / "notes").write_text("mine")
    export = ["export", str(tiny_run.workdir), f"--out={tmp_path}/notes"]
    for flags, cause in (
        ([], "not an earlier export"),
        (["--shot=2"], "give --way too"),
        (["--way=1000000"], "at most 100,000"),
        (["--config.eval.ways=3"], "--way"),
    ):
        assert cli.main(export + flags) == 2
        assert cause in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_without_the_extra_it_says_what_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "flatbuffers", None)
    assert cli.main(["export", "run", f"--out={tmp_path}/run.jax"]) == 2
    assert "pip install 'anyway-jax[export]'" in capsys.readouterr().err
