"""HTCondor behind narrow protocols, and the languages it speaks."""
