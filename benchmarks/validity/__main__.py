"""Runs the experiments of docs/validity.md, prints their tables and draws their figure."""

import argparse
import time
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.options import png
from benchmarks.validity import experiments, figure, tables

FIGURE = Path(__file__).parents[2] / "docs" / "images" / "validity.png"
# The fewest runs that give a median a 95% confidence interval.
QUICK_RUNS = 6
PLAN = [
    (
        "Feature selection",
        experiments.feature_selection,
        50,
        ["shifted", "holdout"],
        tables.feature_selection,
    ),
    ("Boosting a leaderboard", experiments.boosting, 200, ["k", "holdout"], tables.boosting),
    ("Queries answered within 0.1", experiments.fixed_margin, 41, ["rows", "holdout"], tables.fixed_margin),
    ("Noise in the guess", experiments.guess_noise, 41, ["analyst", "noise"], tables.guess_noise),
    ("Non-adaptive queries", experiments.non_adaptive, 20, ["budget"], tables.non_adaptive),
    ("The linear attack", experiments.linear_attack, 20, ["features", "holdout"], tables.linear_attack),
    ("A milder analyst", experiments.milder_analyst, 10, ["votes"], tables.milder_analyst),
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validity", description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="few runs, and no figure unless --chart is given"
    )
    parser.add_argument("--chart", type=png, help="where to draw; by default docs/images/validity.png")
    options, records = parser.parse_args(), {}
    with threadpool_limits(1):
        for title, experiment, runs, keys, columns in PLAN:
            records[experiment.__name__] = frame = pd.DataFrame(
                experiment(QUICK_RUNS if options.quick else runs)
            )
            print(f"## {title}\n\n{tables.markdown(frame, keys, columns)}\n", flush=True)
    if options.chart or not options.quick:
        figure.draw(records, options.chart or FIGURE)
        print(f"Drew {options.chart or FIGURE}.")
    print(f"Took {time.process_time():.0f} s of processor time.")


if __name__ == "__main__":
    main()
