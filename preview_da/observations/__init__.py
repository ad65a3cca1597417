"""Operators, streams of reports, and the networks that training draws."""
