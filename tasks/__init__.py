"""Prefect tasks, which add retries and logging to plain functions."""
