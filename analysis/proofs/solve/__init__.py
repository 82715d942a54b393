"""The procedures that decide obligations. `table` lists them, and `solver` runs them."""
