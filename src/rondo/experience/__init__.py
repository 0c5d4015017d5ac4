"""Experience in columns: tables, and how runners write them."""
