"""Measures the module beside nginx's own limiter, in the nginx on PATH, on loopback."""
