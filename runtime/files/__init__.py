"""Reading, editing and searching files, with no repository involved."""
