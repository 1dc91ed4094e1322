"""Work that spans or converts runs."""
