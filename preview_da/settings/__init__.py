"""Every setting, with its default and its valid range. Nothing here imports JAX."""
