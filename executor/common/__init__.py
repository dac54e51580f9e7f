"""Small parts that several stages share."""
