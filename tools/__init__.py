"""Set-up, benchmark and table generators. Not part of the installed package."""
