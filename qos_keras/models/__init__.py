"""Every model, and the catalog that names them."""
