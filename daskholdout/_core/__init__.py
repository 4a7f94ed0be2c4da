"""The trusted core. README.md maps the proof of the guarantee to its functions."""
