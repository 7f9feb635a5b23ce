"""Specifying the columns to read, matching them to headers, and converting their values."""
