"""Preview control and its baselines."""
