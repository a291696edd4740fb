"""Bridges to other libraries. Each module imports its own library only when it is used."""
