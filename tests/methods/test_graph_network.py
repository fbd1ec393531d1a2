"""The graph network against one dense NumPy graph per query."""

import jax
import numpy as np
import pytest

from anyway_jax import InputError, PlainEncoder, graph_network
from anyway_jax.methods.baselines import graph_network as module
from tests.methods.embedded import KEY, SPEC, assert_close, padded, random_episode

IDENTITY = PlainEncoder(lambda x: x)
SETTINGS = {"outputs": 4, "layers": 2, "growth": 3, "edge_width": 2}


def shapes_of(learner, spec=SPEC):
    return jax.eval_shape(lambda: learner.init(KEY, spec))


@pytest.fixture(scope="module")
def variables():
    rng = np.random.default_rng(0)

    def fill(path, leaf):
        values = rng.normal(size=leaf.shape).astype(np.float32)
        return 0.5 + np.abs(values) if path[-1].key == "var" else values

    return jax.tree.map_with_path(fill, shapes_of(graph_network(IDENTITY, **SETTINGS)))


def perceptron(variables, name, x):
    params, state = variables["params"]["head"][name], variables["state"]["head"][name]
    for index in range(len(state)):
        norm, stats = params[f"norm_{index}"], state[f"norm_{index}"]
        x = x @ params[f"dense_{index}"]["kernel"]
        x = (x - stats["mean"]) / np.sqrt(stats["var"] + 1e-5) * norm["scale"] + norm["bias"]
        x = np.where(x > 0, x, 0.01 * x)
    return (x @ params["score"]["kernel"])[..., 0] if "score" in params else x


def with_messages(variables, layer, x):
    scores = perceptron(variables, f"edges_{layer}", np.abs(x[:, None] - x[None]))
    np.fill_diagonal(scores, -np.inf)
    odds = np.exp(scores - scores.max(1, keepdims=True))
    return np.hstack([x, odds / odds.sum(1, keepdims=True) @ x])


def numpy_log_probs(variables, support, query):
    x = np.vstack([[*query, 0, 0, 0, 0], np.hstack([support.examples, np.eye(4)[support.labels]])])
    for layer in range(2):
        new = perceptron(variables, f"nodes_{layer}", with_messages(variables, layer, x))
        x = np.hstack([x, new])
    output = variables["params"]["head"]["output"]
    logits = (with_messages(variables, 2, x)[0] @ output["kernel"] + output["bias"])[:3]
    return logits - np.logaddexp.reduce(logits)


def test_blocks_of_queries_and_edges_give_the_dense_graphs_answers(variables, monkeypatch):
    monkeypatch.setattr(module, "_EDGES_AT_ONCE", 16)
    monkeypatch.setattr(module, "_VALUES_AT_ONCE", 450)  # Four graphs, for six queries.
    learner, plain = graph_network(IDENTITY, **SETTINGS), random_episode(scale=1.0)

    @jax.jit
    def predict(variables, episode):
        task = learner.adapt(variables, KEY, episode.support)
        return learner.predict(variables, task, episode.queries, episode.query_mask).log_probs

    expected = [numpy_log_probs(variables, plain.support, query) for query in plain.queries]
    assert_close(np.asarray(predict(variables, padded(plain)))[1:], np.array(expected), 1e-3)


def test_output_only_trains_the_output_layer_on_the_test_time_graphs(variables):
    learner = graph_network(IDENTITY, **SETTINGS, output_only=True)
    episode = random_episode(scale=1.0)

    def loss(params):
        return learner.loss({**variables, "params": params}, KEY, episode)

    (value, aux), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(variables["params"])
    scores = np.array([numpy_log_probs(variables, episode.support, q) for q in episode.queries])
    errors = np.exp(scores) - np.eye(3)[episode.query_labels]
    assert_close(value, -scores[range(5), episode.query_labels].mean(), 1e-3)
    assert_close(gradients["head"].pop("output")["bias"], np.append(errors.mean(0), 0), 1e-3)
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(jax.device_get(gradients)))
    assert not jax.tree.leaves(aux.statistics)


def test_the_default_widths_are_the_published_ones():
    head = shapes_of(graph_network(IDENTITY, outputs=5), type(SPEC)(input_shape=(64,)))
    layers = head["params"]["head"]

    def widths(name):
        return [layers[name][f"dense_{index}"]["kernel"].shape[1] for index in range(4)]

    assert widths("edges_0") == [138, 103, 69, 69]
    assert widths("edges_1") == widths("edges_2") == [234, 175, 117, 117]
    assert layers["nodes_1"]["dense_0"]["kernel"].shape == (234, 48)
    assert layers["output"]["kernel"].shape == (330, 5)


def test_more_ways_than_outputs_are_refused():
    with pytest.raises(InputError, match="pads its labels to 200, too few for 201 ways"):
        graph_network(IDENTITY).check_way(201)
