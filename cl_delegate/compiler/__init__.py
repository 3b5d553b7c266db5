"""The compiler from a graph to a plan: passes, fusion, kernel selection and scheduling."""
