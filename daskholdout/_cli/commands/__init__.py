"""The commands, which `app.py` lists. They import what is heavy only when they run."""
