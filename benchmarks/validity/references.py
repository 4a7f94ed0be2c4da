"""Metrics that scikit-learn has no name for, from its curves."""

import numpy as np
from sklearn import metrics as sk


def recall_at(y, p, false_positive_rate):
    rates, recalls, _ = sk.roc_curve(y, p, drop_intermediate=False)
    return recalls[rates <= false_positive_rate].max()


def precision_at(y, p, share):
    return y[np.argsort(-p, kind="stable")[: round(share * len(y))]].mean()


def precision_at_recall(y, p, recall):
    precisions, recalls, _ = sk.precision_recall_curve(y, p)
    return precisions[recalls >= recall][-1]
