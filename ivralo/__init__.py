"""ivralo as a library."""
