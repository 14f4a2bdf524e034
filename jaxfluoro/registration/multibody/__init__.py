"""Several bodies in one image: cutting them out of a CT, and solving for all their poses."""
