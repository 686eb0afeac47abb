"""Tables, figures and documents, built from run records alone. Imports no torch."""
