"""Forecasters, flows and their samplers."""
