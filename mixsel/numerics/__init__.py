"""Mathematics and hot loops that bundles share. Every module here is public."""
