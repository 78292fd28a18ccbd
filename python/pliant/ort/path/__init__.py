"""The folder that `python -m pliant.ort` puts on Python's path. Nothing else does."""
