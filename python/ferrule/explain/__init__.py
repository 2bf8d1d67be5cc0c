"""What answers questions about a compile: `why`, `bisect` and `report`."""
