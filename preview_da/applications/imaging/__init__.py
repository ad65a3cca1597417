"""Black-hole imaging: PnP-DM on the closure quantities of a radio interferometer."""
