"""Files, data frames and folders to untyped cells or arrays."""
