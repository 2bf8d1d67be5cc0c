"""The judge behind `ferrule check` and `ferrule bisect`. docs/checking.md gives its rules."""
