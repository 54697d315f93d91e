"""Tables, groups of columns and background rows."""
