"""Measures the module beside its peers, in the nginx on PATH, on loopback."""
