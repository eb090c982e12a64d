"""Design matrices that offer X b, X' r and X' W X without dummy columns."""
