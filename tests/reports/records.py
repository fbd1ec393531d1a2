"""Run folders with chosen scores, written without training."""

import csv
import json

import numpy as np
from scipy import stats

import anyway_jax

OWN_TEST = {"keys": {}, "requests": ["r"]}
"""How a planned run files the test of a config that leaves eval.* alone."""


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
        "request": "r",
        "episodes": len(scores),
        "ci95": 1.96 * stats.sem(scores) if len(scores) > 1 else None,
        "scores": list(scores),
    }
    metric = "nmi" if changes.get("protocol") == "clustering" else "accuracy"
    return fields | {metric: np.mean(scores)} | changes


def write_run(folder, rows, config="protonet:omniglot_1shot", trained_on="t" * 32, **changes):
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    settings = anyway_jax.load_config(config, changes).to_dict()
    folder.mkdir(parents=True)
    documents = {
        "config.json": {"format": 1, **settings, "fingerprints": {"train": trained_on}},
        "results.json": {"format": 1, "results": rows, "tests": [OWN_TEST], "device": "cpu"},
    }
    for name, document in documents.items():
        (folder / name).write_text(json.dumps(document), encoding="utf-8")
    return str(folder)


def lines_in(out):
    """Those of a report's CSV, with its numbers as numbers."""

    def value(text):
        try:
            return float(text)
        except ValueError:
            return text or None

    with (out / "report.csv").open(encoding="utf-8", newline="") as file:
        return [{key: value(text) for key, text in line.items()} for line in csv.DictReader(file)]
