"""Turning consumer files into the population: each id's latest record and predicted salary.

A record passes through `columns` (what to read), `validation`, `score_files` (predict and store)
and `resolution` (latest records and opt-outs), and ends in a `population`. `incremental` skips
unchanged files, and `guards` rejects a source that looks corrupt.
"""
