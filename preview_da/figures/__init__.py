"""What the figures of `plots` and `maps` are made of: pages, maps, colours and captions."""
