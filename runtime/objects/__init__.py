"""ivralo's own store of file versions."""
