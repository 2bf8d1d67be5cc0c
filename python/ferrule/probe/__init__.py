"""`ferrule probe`: small models that settle, on a board, what the C7x target assumes."""
