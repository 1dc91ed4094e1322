"""Small parts that several agents share."""
