"""Lookups that turn an address or a job title into an income index, which a model uses as a number.

An index of 1 is typical, and 2 is twice that.
"""
