"""A globe's errors as waves along its circles of latitude, which learn from every longitude."""
