"""The analyses behind `topeka check`, `topeka evaluate` and `topeka score --dry-run`.

None of them changes the published audiences or the champion.
"""
