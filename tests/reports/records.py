"""Run folders with chosen scores, written without training."""

import json

import anyway_jax
from anyway_jax.evaluation.protocols import summary


def row(scores, **changes):
    fields = {
        "protocol": "episodic",
        "dataset": "omniglot",
        "split": "test",
        "fingerprint": "a" * 32,
        "seed": 0,
        "way": 5,
        "shot": 1,
        "queries": 5,
        "unlabelled": 0,
        "distractors": 0,
        "subclasses": 0,
        "balanced": True,
        "transductive": False,
        "quick_start": False,
        "settings": {},
    }
    metric = "nmi" if changes.get("protocol") == "clustering" else "accuracy"
    return fields | summary(metric, scores) | changes


def write_run(folder, rows, config="protonet:omniglot_1shot", trained_on="t" * 32, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    settings = anyway_jax.load_config(config, changes).to_dict()
    folder.mkdir(parents=True)
    documents = {
        "config.json": {"format": 1, **settings, "fingerprints": {"train": trained_on}},
        "results.json": {"format": 1, "results": rows},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document), encoding="utf-8")
    return str(folder)
