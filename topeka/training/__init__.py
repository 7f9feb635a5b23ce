"""The steps of a retraining other than the fit itself.

They read and validate the source, promote and log the model, and delete the earlier models that an
erasure affects.
"""
