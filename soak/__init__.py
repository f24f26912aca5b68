"""Runs two nodes and a Redis through reloads and faults, on loopback, and checks what they promised."""
