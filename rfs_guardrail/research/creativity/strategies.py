"""CLAWS's five classifiers of a signal's values. Each fits, then returns `[rows, classes]` probabilities."""

import warnings
from collections.abc import Callable
from itertools import combinations, permutations

import numpy as np
import torch
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler

from rfs_guardrail.research.fitting.classes import train_prototype
from rfs_guardrail.research.fitting.metrics import Indices, class_f1
from rfs_guardrail.scoring.features import Array

Strategy = Callable[[Array, Indices, Array], Array]
"""Takes values to fit on, their classes (0, 1, ... with none left out), and values to classify."""
_CUTS = 20


def threshold(known: Array, labels: Indices, unknown: Array) -> Array:
    """Classify by cutting one number into ranges, with the cuts and class order that give the best macro F1."""
    count, candidates = labels.max() + 1, np.quantile(known, np.arange(1, _CUTS) / _CUTS)
    rules = [(np.array(o), c) for o in permutations(range(count)) for c in combinations(candidates, count - 1)]
    order, cuts = max(rules, key=lambda r: class_f1(labels, r[0][np.searchsorted(r[1], known[:, 0])], count).mean())
    shares: Array = np.eye(count)[order[np.searchsorted(cuts, unknown[:, 0])]]
    return shares


def prototype(known: Array, labels: Indices, unknown: Array) -> Array:
    """Classify by the distance to each class's mean code. Shares go in as percentages, as in the paper."""
    shares: Array = softmax(-train_prototype(100 * known, labels, labels.max() + 1).distances(100 * unknown), axis=1)
    return shares


def xgboost(known: Array, labels: Indices, unknown: Array) -> Array:
    from xgboost import XGBClassifier

    model = XGBClassifier(n_estimators=100, max_depth=3, learning_rate=0.1, n_jobs=1, random_state=0)
    shares: Array = model.fit(known, labels).predict_proba(unknown)
    return shares


def mlp(known: Array, labels: Indices, unknown: Array) -> Array:
    scaler = StandardScaler().fit(known)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # it is stopped early on purpose
        model = MLPClassifier((32, 16), learning_rate_init=0.003, random_state=0).fit(scaler.transform(known), labels)
    shares: Array = model.predict_proba(scaler.transform(unknown))
    return shares


def tabm(known: Array, labels: Indices, unknown: Array) -> Array:
    from tabm import TabM

    scaler = StandardScaler().fit(known)
    rows, others = (torch.tensor(scaler.transform(values), dtype=torch.float32) for values in (known, unknown))
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(0)
        model = TabM.make(n_num_features=rows.shape[1], d_out=int(labels.max()) + 1, k=8, n_blocks=2, d_block=32)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=3e-4)
        for _ in range(100):
            batch = torch.randperm(len(rows))[:256]
            logits = model(rows[batch])  # [rows, members, classes]; each member learns by itself
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                logits.mT, torch.tensor(labels)[batch, None].expand(-1, model.k)
            ).backward()
            optimizer.step()
    shares: Array = model.eval()(others).softmax(-1).mean(1).detach().numpy()
    return shares


STRATEGIES: dict[str, Strategy] = {f.__name__: f for f in (threshold, prototype, xgboost, mlp, tabm)}


def suits(strategy: str, values: Array) -> bool:
    """Whether a strategy applies to these values: a threshold needs one number, and the prototype several."""
    return strategy != ("prototype" if values.shape[1] == 1 else "threshold")
