"""A study's status, which several commands end by printing."""

from dataclasses import asdict

import daskholdout as dh
from daskholdout._cli import terminal


def show_status(study: "dh.Study", json: bool) -> None:
    now = study.status()
    if json:
        terminal.print_json({**asdict(now), "remaining": now.remaining})
        return
    counted = f"units of {', '.join(now.unit)}" if now.unit else "rows"
    if now.epsilon:
        has_room = now.epsilon_spent < now.epsilon
        lines = [("epsilon", f"{now.epsilon_spent:g} of {now.epsilon:g} spent"), ("mechanism", now.mechanism)]
    else:
        has_room = now.remaining > 0
        lines = [
            ("budget", f"{now.spent} of {now.budget} spent, over {now.checks:,} checks"),
            *([("width", now.wear)] if now.wear and not now.retired else []),
            ("confidence", f"all intervals hold together with probability {1 - now.delta:.10g}"),
            ("mechanism", now.mechanism + ("" if now.domain else f", guessing from {now.guesses_from}")),
        ]
    if now.share is not None:
        lines.insert(1, ("your share", f"{now.share_spent:g} of {now.share:g} spent"))
    if now.domain:
        domain = dh.Domain.from_data(now.domain)
        axes = " x ".join(f"{axis.name} ({axis.size:,})" for axis in domain.axes)
        lines.append(("domain", f"{domain.size:,} cells: {axes}"))
    lines = [
        ("state", "retired" if now.retired else "active" if has_room else "budget spent"),
        *lines,
        *[(name, f"{size:,} {counted}") for name, size in now.sizes.items()],
        ("columns", ", ".join(f"{name} ({dtype})" for name, dtype in now.columns.items())),
    ]
    for name, text in lines:
        terminal.say(f"{name:<11} {text}")
    if now.advice:
        terminal.say(now.advice, "yellow")
