"""Every public function has an example. Each runs on its own imports, and prints what it shows."""

import doctest
import importlib
import inspect

import pytest

from tests.test_docs import ROOT, public_objects

MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "anyway_jax").rglob("*.py"))
    if b">>> " in path.read_bytes()
]
EXAMPLES = {
    example.name: example
    for name in MODULES
    for example in doctest.DocTestFinder().find(importlib.import_module(name), globs={})
    if example.examples
}
MADE_BY_THE_LIBRARY = {
    *("Clusters", "Episode", "ImageSet", "Model", "Outcome", "Pool", "Support"),
    *("InputError", "RunError"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not any(doctest.SKIP in line.options for line in EXAMPLES[name].examples)
    assert doctest.DocTestRunner(verbose=False).run(EXAMPLES[name]).failed == 0


def test_every_public_function_and_class_has_an_example():
    lacking = [
        name
        for name, one in public_objects().items()
        if (inspect.isroutine(one) or inspect.isclass(one))
        and one.__name__ not in MADE_BY_THE_LIBRARY
        and not (f"{one.__module__}.{one.__name__}" in EXAMPLES and "Examples:" in one.__doc__)
    ]
    assert lacking == []
