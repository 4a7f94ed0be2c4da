"""The mechanisms and bounds on their own: no table, no cluster, no ledger."""

from daskholdout._mechanisms.median import median_oracle_bound
from daskholdout._study.query_matrix import query_matrix
from daskholdout._theory.geometry import all_databases, ball, net, packing, query_distance
from daskholdout._theory.machines import (
    AboveThreshold,
    Estimate,
    GuessAndCheck,
    OneWrongGuess,
    theorem4_bound,
    transcript_count,
    truncate,
)
from daskholdout._theory.shattering import VCDimension, shatters, vc_dimension
from daskholdout._theory.utility import (
    ReleaseSizes,
    least_epsilon_n,
    posterior_bound,
    release_sizes,
    rows_by_class_size,
    rows_by_net_size,
    rows_by_vc_dimension,
    vc_sample_size,
)
from daskholdout._theory.witness import small_witness

__all__ = [
    "AboveThreshold",
    "Estimate",
    "GuessAndCheck",
    "OneWrongGuess",
    "ReleaseSizes",
    "VCDimension",
    "all_databases",
    "ball",
    "least_epsilon_n",
    "median_oracle_bound",
    "net",
    "packing",
    "posterior_bound",
    "query_distance",
    "query_matrix",
    "release_sizes",
    "rows_by_class_size",
    "rows_by_net_size",
    "rows_by_vc_dimension",
    "shatters",
    "small_witness",
    "theorem4_bound",
    "transcript_count",
    "truncate",
    "vc_dimension",
    "vc_sample_size",
]
