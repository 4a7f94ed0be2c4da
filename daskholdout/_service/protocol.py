"""What the client and the server agree on: the limits, and how errors travel."""

from typing import Any

from daskholdout import errors

MOST_QUERIES = 100_000
MOST_JSON_BYTES = 64 << 20
MOST_BATCH_MODEL_BYTES = 2 << 30
MOST_TABLE_BYTES = 2 << 30
MOST_FORM_BYTES = 1 << 20
TIME_LIMIT = 600  # seconds for a batch, unless the custodian sets another
# For each token.
MOST_PER_SECOND = 200
MOST_AT_ONCE = 64

MODELS_MISSING = 424  # the status of a reply that lists `missing_models`
RELEASE_FIELDS = ("epsilon", "error", "beta", "statement", "repeat")
TOO_MANY_QUERIES = f"A server takes at most {MOST_QUERIES:,} queries in a batch. Send several batches."


def too_large(most_bytes: int) -> errors.UsageError:
    message = f"The request is larger than the server's limit of {most_bytes >> 20:,} MiB. Send it in parts."
    return errors.UsageError(message)


def error_to_data(error: errors.HoldoutError) -> dict[str, str]:
    return {"type": type(error).__name__, "message": str(error)}


def error_from_data(data: dict[str, Any]) -> errors.HoldoutError:
    """The error that a reply describes. A kind that only a later release knows becomes the base class."""
    kind = getattr(errors, data["type"], None)
    if isinstance(kind, type) and issubclass(kind, errors.HoldoutError):
        return kind(data["message"])
    return errors.HoldoutError(data["message"])
