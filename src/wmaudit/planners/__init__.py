"""Plan spaces and the searches over them."""
