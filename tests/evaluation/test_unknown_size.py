"""Meta-Dataset's episodes and results by class, in the evaluator and through the commands."""

import csv
import json

import jax
import numpy as np
import pytest

import anyway_jax
from anyway_jax import cli, evaluation
from anyway_jax.episodes.meta_dataset import MetaDataset
from anyway_jax.evaluation.evaluator import episode_key
from anyway_jax.evaluation.protocols import per_class
from tests import tiny
from tests.evaluation.test_protocols import CENTROIDS, blobs, facing, nearest_mean


@pytest.mark.slow
def test_600_episodes_match_a_numpy_loop_and_compile_at_most_8_programs(caplog):
    points, labels = blobs(classes=55, size=6, spread=0.3)
    evaluator = facing(
        anyway_jax.metric_learner(anyway_jax.MLP(hidden=()), CENTROIDS), points, labels
    )
    with jax.log_compiles():
        row = evaluation.meta_dataset(evaluator, episodes=600, seed=3)
    assert 4 <= sum(one.message.startswith("Compiling") for one in caplog.records) <= 8
    assert row["mean_way"] == pytest.approx(27.5, abs=2)

    features, index = evaluator.embeddings[np.arange(len(points))], evaluator.pool.index
    room = MetaDataset().room(index, 5, 50)
    draw = jax.jit(lambda n: MetaDataset().draw_rows(episode_key(np.uint32(3), n), index, room))
    for number in (*range(12), 599):
        episode = jax.device_get(draw(number))
        support, asked = episode.support, episode.query_mask
        known = features[support.examples[support.mask]], support.labels[support.mask]
        right = (
            nearest_mean(*known, features[episode.queries[asked]]) == episode.query_labels[asked]
        )
        assert row["scores"][number] == pytest.approx(right.mean(), abs=1e-5)


def test_answers_are_counted_by_class():
    found = {"truth": np.array([0, 0, 0, 2, 2, -1]), "answer": np.array([2, 0, 2, -1, 2, 0])}
    assert per_class(found, 3) == {
        "queries": [3, 0, 2],
        "accuracy": [0.333333, None, 0.5],
        "confusions": [[0, 2, 2], [2, -1, 1]],
    }


@pytest.mark.slow
def test_maml_trains_and_tests_on_such_episodes_and_the_report_has_its_classes(tmp_path, capsys):
    data = tiny.write_folder(tmp_path / "data", {"train": 8, "val": 5, "test": 8})
    for path in sorted((data / "test" / "test7").iterdir())[1:]:
        path.unlink()
    changes = {"source__name": "meta_dataset", "step_rule__name": "anil", "train__steps": 4}
    config = tiny.config(data, **changes, eval__protocols=("meta_dataset", "episodic"))
    run, out = tmp_path / "run", tmp_path / "report"
    train = [
        "train",
        f"--config={tiny.write_config(tmp_path / 'c.py', config)}",
        f"--workdir={run}",
    ]
    assert cli.main(train) == 2
    assert "data.min_images=2" in capsys.readouterr().err
    assert cli.main([*train, "--config.data.min_images=4", "--config.eval.imbalance=2"]) == 0
    assert "leaving out 1 of the 8 classes" in capsys.readouterr().err

    for row in json.loads((run / "results.json").read_text())["results"]:
        classes = row["per_class"]
        assert classes["names"] == [f"test{n}" for n in range(7)]
        right = np.dot(np.nan_to_num(np.array(classes["accuracy"], float)), classes["queries"])
        wrong = sum(count for _, _, count in classes["confusions"])
        assert right + wrong == pytest.approx(sum(classes["queries"]), abs=0.01)
    assert right / sum(classes["queries"]) == pytest.approx(row["accuracy"], abs=1e-5)

    table = anyway_jax.report(run, out, episodes=False)
    assert "Dirichlet(2) queries" in table and "meta dataset, up to 7 ways" in table
    assert (out / "confusions_1.png").stat().st_size
    lines = list(csv.DictReader((out / "classes.csv").read_text().splitlines()))
    assert {line["class"] for line in lines} == set(classes["names"])
