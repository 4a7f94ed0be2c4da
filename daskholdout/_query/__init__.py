"""Questions as data: expressions and queries, their types, and their JSON and SQL forms."""
