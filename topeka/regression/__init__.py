"""Model fitting and prediction, with no input or output.

`fit.py` is the entry point of a fit, and `model.py` defines the fitted model.
"""
