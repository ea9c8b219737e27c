"""ivralo's own store of file versions, on libgit2."""
