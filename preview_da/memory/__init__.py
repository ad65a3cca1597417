"""The controller that remembers: it carries error modes and a latent from frame to frame."""
