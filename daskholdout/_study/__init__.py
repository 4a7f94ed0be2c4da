"""The `Study` that users hold, and the coordinator: the only way from the holdout to an analyst."""
