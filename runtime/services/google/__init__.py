"""Gmail, Calendar and Drive."""
