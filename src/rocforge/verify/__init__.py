"""Proof that a package works: the audit, the smoke test and the doctor."""
