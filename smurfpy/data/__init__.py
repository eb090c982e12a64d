"""Users' tables and columns, read and validated."""
