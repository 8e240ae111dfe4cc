"""Linear models: from the user's data to a solver's problem, and back to the user's units."""
