"""The NumPy value of every known op. No index arithmetic here is shared with the emitters."""
