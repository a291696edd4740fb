"""Reasons to trust or doubt a fit: checks, diagnostics, comparisons and descriptions."""
