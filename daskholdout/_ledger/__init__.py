"""The record of all that has left the holdout: its store, its migration and its audit."""
