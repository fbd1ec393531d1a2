"""The algorithms as plain loops over lists, in double precision. Nothing here uses the package."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class Cluster:
    slot: int
    label: int
    mean: np.ndarray
    variance: float = 1.0
    count: float = 0.0
    log_weight: float = 0.0


def distance(x, y):
    return float(np.sum((np.asarray(x, float) - y) ** 2))


def log_normal(x, mean, variance):
    return -distance(x, mean) / (2 * variance) - len(x) / 2 * math.log(2 * math.pi * variance)


def softmax(logits):
    weights = np.exp(np.array(logits) - max(logits))
    return weights / weights.sum()


def class_clusters(points, labels):
    return [
        Cluster(c, c, points[labels == c].mean(0), count=float(np.sum(labels == c)))
        for c in sorted(set(labels.tolist()) - {-1})
    ]


def threshold_of(means, dimensions, alpha, sigma):
    """As the paper prints it."""
    rho = np.var(means, axis=0, ddof=1).mean() if len(means) > 1 else 0.0
    return -2 * sigma * math.log(alpha / (1 + rho / sigma) ** (dimensions / 2))


def dp_means(
    points,
    labels,
    *,
    way,
    threshold=None,
    alpha=0.1,
    variance=1.0,
    unlabelled_variance=1.0,
    assignment="soft",
    compare_with="clusters",
    passes=1,
):
    """Algorithm 1. Returns the clusters, and each point's shares as {slot: share}."""
    points = np.asarray(points, float)
    clusters, next_slot = class_clusters(points, labels), way
    if threshold is None:
        sigma = (variance + unlabelled_variance) / 2 if -1 in labels else variance
        threshold = threshold_of([c.mean for c in clusters], points.shape[1], alpha, sigma)

    def open_to(i):
        return [c for c in clusters if labels[i] in (-1, c.label)]

    for _ in range(passes):
        shares = [None] * len(points)
        for i in [*np.flatnonzero(labels >= 0), *np.flatnonzero(labels < 0)]:
            seen = open_to(i)[:1] if compare_with == "class-mean" and labels[i] >= 0 else open_to(i)
            distances = [distance(points[i], c.mean) for c in seen]
            if not seen or min(distances) > threshold:
                clusters.append(Cluster(next_slot, labels[i], points[i]))
                shares[i] = {next_slot: 1.0}
                next_slot += 1
            else:
                shares[i] = {seen[np.argmin(distances)].slot: 1.0}
        for c in clusters:
            c.variance = unlabelled_variance if c.label < 0 else variance
            c.variance = c.variance if assignment == "soft" else 0.5
        if assignment == "soft":
            for i, x in enumerate(points):
                z = softmax([log_normal(x, c.mean, c.variance) for c in open_to(i)])
                shares[i] = dict(zip([c.slot for c in open_to(i)], z, strict=True))
        for c in clusters:
            z = np.array([share.get(c.slot, 0.0) for share in shares])
            c.count = z.sum()
            if c.count > 1e-3:
                c.mean = z @ points / c.count
    return [c for c in clusters if c.count > 1e-3], shares


def crp(points, labels, *, way, alpha, variance, base_variance, epsilon, components):
    """Algorithm 2, with the posterior corrected. Returns what `dp_means` does."""
    points, sigma, sigma0 = np.asarray(points, float), variance, base_variance
    clusters, next_slot = class_clusters(points, labels), way
    shares = [{label: 1.0} if label >= 0 else {} for label in labels]
    for c in clusters:
        c.variance = sigma * sigma0 / (sigma + sigma0 * c.count)

    def refresh():
        for c in clusters:
            z = np.array([share.get(c.slot, 0.0) for share in shares])
            c.count = z.sum()
            c.mean = z @ points / c.count
            if components != "fixed":
                c.variance = sigma * sigma0 / (sigma + sigma0 * c.count)
                c.variance += sigma if components == "predictive" else 0
                c.mean = sigma0 * (z @ points) / (sigma + sigma0 * c.count)
                c.log_weight = math.log(c.count)

    for i in np.flatnonzero(labels < 0):
        if components != "fixed":
            refresh()
        q = [c.log_weight + log_normal(points[i], c.mean, c.variance) for c in clusters]
        z = softmax([*q, math.log(alpha) + log_normal(points[i], 0.0, sigma + sigma0)])
        if z[-1] > epsilon:
            clusters.append(Cluster(next_slot, -1, points[i], sigma + sigma0))
            next_slot += 1
        else:
            z = softmax(q)
        shares[i] = dict(zip([c.slot for c in clusters], z, strict=True))
    refresh()
    return clusters, shares
