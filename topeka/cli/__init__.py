"""The `topeka` command.

Each subcommand has a module with a function `run_NAME_command`, imported only when it is run.
"""
