"""The commands and artifacts of models of sequences."""
