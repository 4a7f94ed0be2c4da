"""Parses JSON text from users, with errors that say what is wrong with it."""

import json
from typing import Any

from daskholdout._query.nodes import MAX_DEPTH
from daskholdout.errors import QueryError


def parse_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise QueryError(f"The JSON is nested too deeply. The limit is {MAX_DEPTH} levels.") from None
    except (TypeError, ValueError) as error:
        raise QueryError(f"The query is not valid JSON: {error}.") from None
