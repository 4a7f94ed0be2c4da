"""Computes the predictions of tree ensembles and dense networks from their arrays."""

from daskholdout._engine.scoring.scores import score

__all__ = ["score"]
