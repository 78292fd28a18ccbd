"""The folder that `python -m pliant.trt` puts on Python's path. Nothing else does."""
