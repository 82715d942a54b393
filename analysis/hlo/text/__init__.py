"""The pieces of HLO text. Each module reads one kind of piece, and writes it back."""
