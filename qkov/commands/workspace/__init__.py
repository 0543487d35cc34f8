"""A user's project: making it, upgrading it and checking it."""
