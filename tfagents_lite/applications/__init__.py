"""Complete applications built on the library, each in its own package."""
