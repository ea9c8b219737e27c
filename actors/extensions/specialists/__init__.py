"""The built-in specialists, in the format that users write, and its loader."""
