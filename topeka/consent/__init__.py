"""Consent and suppression: deciding which ids may be contacted.

Every command makes that decision with `opt_outs.resolve_opt_outs`.
"""
