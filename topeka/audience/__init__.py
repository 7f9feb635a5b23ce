"""Selecting, comparing and publishing the members of each audience.

`selection` chooses the members by the `rules`, `diff` compares them with the previous run's,
`guards` rejects a change that suggests a corrupt file, and `publishing` writes the tables.
`pipeline` lists these steps in order.
"""
