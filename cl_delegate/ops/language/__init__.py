"""The operators that the steps of a language model are compiled to."""
