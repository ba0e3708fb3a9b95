"""What users call: a run, several seeds or a study, from its plan to its verdict."""
