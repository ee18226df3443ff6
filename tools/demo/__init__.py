"""Small graphs that need no API key: `elsewhen demo` and the manual's examples run them."""
