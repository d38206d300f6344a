"""Readers for the formats that only the audit looks into."""
