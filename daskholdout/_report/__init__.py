"""One self-contained HTML page about a study. All that it shows is already in the ledger."""
