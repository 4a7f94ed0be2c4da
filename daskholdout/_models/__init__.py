"""Imports fitted models into the form of `_query.models`, and checks each against its own library."""
