"""Settings, and the gin files that bind them."""
