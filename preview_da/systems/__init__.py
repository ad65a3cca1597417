"""Simulated systems, and the description of a grid."""
